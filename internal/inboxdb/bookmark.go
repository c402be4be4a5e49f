package inboxdb

import (
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/pg"
)

// Bookmark has the fields of inbox.Bookmark, which documents them.
type Bookmark struct {
	Topic     string
	Partition int32
	TopicID   string
	Offset    int64
	SentAt    time.Time
}

// Direction says which way a bookmark may move within one TopicID. It is the sign of
// the change in its offset.
type Direction int

// The directions.
const (
	Backward Direction = iota - 1
	Stay
	Forward
)

// PutBookmarks stores a subscription's bookmarks. One of another TopicID is always replaced.
func (c *Consumer) PutBookmarks(tx Tx, subscription string, marks []Bookmark, d Direction) error {
	if len(marks) == 0 {
		return nil
	}
	rows := make([]map[string]any, len(marks))
	for i, b := range marks {
		rows[i] = map[string]any{
			"topic": b.Topic, "broker_partition": b.Partition, "topic_id": b.TopicID, "next_offset": b.Offset, "sent_at": pg.Null(timestamp(b.SentAt)),
		}
	}
	list, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	return tx.Exec(c.sql(`
		INSERT INTO @schema@.inbox_bookmark AS b (consumer, subscription, topic, broker_partition, topic_id, next_offset, sent_at)
		SELECT DISTINCT ON (topic, broker_partition) $1::text, $2::text, topic, broker_partition, topic_id, next_offset, sent_at
		FROM json_populate_recordset(NULL::@schema@.inbox_bookmark, $3::text::json) ORDER BY topic, broker_partition, next_offset DESC
		ON CONFLICT (consumer, subscription, topic, broker_partition) DO UPDATE
		SET topic_id = excluded.topic_id, next_offset = excluded.next_offset,
		    sent_at = coalesce(excluded.sent_at, CASE WHEN b.topic_id = excluded.topic_id AND b.next_offset < excluded.next_offset THEN b.sent_at END)
		WHERE b.topic_id <> excluded.topic_id OR (excluded.next_offset::numeric - b.next_offset) * $4::integer > 0`),
		c.settings.Name, subscription, string(list), int(d))
}

// Bookmarks returns a subscription's in a topic.
func (c *Consumer) Bookmarks(tx Tx, subscription, topic string) ([]Bookmark, error) {
	return scanJSON[Bookmark](tx.QueryRow(c.sql(`
		SELECT coalesce(json_agg(json_build_object('Topic', topic, 'Partition', broker_partition, 'TopicID', topic_id,
			'Offset', next_offset, 'SentAt', to_char(sent_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'))), '[]')::text
		FROM @schema@.inbox_bookmark WHERE (consumer, subscription, topic) = (`+presentName+`, $2::text, $3::text)`),
		c.settings.Name, subscription, topic))
}
