package inbox

import (
	"context"
	"encoding/json"
	"time"
)

// Bookmark is how far a source has read a partition. It lets the source go on, or
// see what it has missed, after the broker has forgotten its position.
type Bookmark struct {
	Topic     string
	Partition int32
	// TopicID tells a topic from an earlier one of the same name.
	TopicID string
	// Offset is that of the first message that is not finished.
	Offset int64
	// SentAt is when the message before it was sent, or zero if that is not known.
	SentAt time.Time
}

// Bookmarks returns a subscription's bookmarks in a topic. First it stores the
// initial ones for partitions that have none under their TopicID, so that
// instances that start together agree on where.
func (c *Custody) Bookmarks(ctx context.Context, subscription, topic string, initial ...Bookmark) (marks []Bookmark, err error) {
	err = c.r.persist(ctx, "read its bookmarks", func(tx *transaction) error {
		if err := c.putBookmarks(tx, subscription, initial, "false"); err != nil {
			return err
		}
		var list string
		err := tx.queryRow(c.r.store.schema.SQL(`
			SELECT coalesce(json_agg(json_build_object('Topic', topic, 'Partition', broker_partition, 'TopicID', topic_id,
				'Offset', next_offset, 'SentAt', to_char(sent_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'))), '[]')::text
			FROM @schema@.inbox_bookmark WHERE (consumer, subscription, topic) = (`+presentName+`, $2::text, $3::text)`),
			c.r.cfg.Name, indexable(subscription, maxKeyBytes), indexable(topic, maxNameBytes)).Scan(&list)
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(list), &marks)
	})
	return marks, err
}

// Advance moves a subscription's bookmarks forward. It moves none back, since a
// partition's former owner may write late.
func (c *Custody) Advance(ctx context.Context, subscription string, marks ...Bookmark) error {
	return c.r.persist(ctx, "store its bookmarks", func(tx *transaction) error {
		return c.putBookmarks(tx, subscription, marks, "b.next_offset < excluded.next_offset")
	})
}

// Rewind moves a subscription's bookmarks back, after their partitions have become
// shorter.
func (c *Custody) Rewind(ctx context.Context, subscription string, marks ...Bookmark) error {
	return c.r.persist(ctx, "store its bookmarks", func(tx *transaction) error {
		return c.putBookmarks(tx, subscription, marks, "b.next_offset > excluded.next_offset")
	})
}

// putBookmarks replaces a bookmark b of the same TopicID only if the condition holds.
func (c *Custody) putBookmarks(tx *transaction, subscription string, marks []Bookmark, condition string) error {
	if len(marks) == 0 {
		return nil
	}
	rows := make([]map[string]any, len(marks))
	for i, b := range marks {
		rows[i] = map[string]any{
			"topic": indexable(b.Topic, maxNameBytes), "broker_partition": b.Partition,
			"topic_id": indexable(b.TopicID, maxNameBytes), "next_offset": b.Offset, "sent_at": timeOrNull(b.SentAt),
		}
	}
	list, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	return tx.exec(c.r.store.schema.SQL(`
		INSERT INTO @schema@.inbox_bookmark AS b (consumer, subscription, topic, broker_partition, topic_id, next_offset, sent_at)
		SELECT DISTINCT ON (topic, broker_partition) $1::text, $2::text, topic, broker_partition, topic_id, next_offset, sent_at
		FROM json_populate_recordset(NULL::@schema@.inbox_bookmark, $3::text::json) ORDER BY topic, broker_partition, next_offset DESC
		ON CONFLICT (consumer, subscription, topic, broker_partition) DO UPDATE
		SET topic_id = excluded.topic_id, next_offset = excluded.next_offset,
		    sent_at = coalesce(excluded.sent_at, CASE WHEN b.topic_id = excluded.topic_id AND b.next_offset < excluded.next_offset THEN b.sent_at END)
		WHERE b.topic_id <> excluded.topic_id OR `+condition),
		c.r.cfg.Name, indexable(subscription, maxKeyBytes), string(list))
}
