package inbox

import (
	"context"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/text"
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
	var stored []inboxdb.Bookmark
	err = c.r.persist(ctx, "read its bookmarks", func(tx *transaction) (err error) {
		if err = c.putBookmarks(tx, subscription, initial, inboxdb.Stay); err == nil {
			stored, err = c.r.store.Bookmarks(tx, text.Indexable(subscription, maxKeyBytes), text.Indexable(topic, maxNameBytes))
		}
		return err
	})
	marks = make([]Bookmark, len(stored))
	for i, b := range stored {
		marks[i] = Bookmark(b)
	}
	return marks, err
}

// Advance moves a subscription's bookmarks forward. It moves none back, since a
// partition's former owner may write late.
func (c *Custody) Advance(ctx context.Context, subscription string, marks ...Bookmark) error {
	return c.r.persist(ctx, "store its bookmarks", func(tx *transaction) error {
		return c.putBookmarks(tx, subscription, marks, inboxdb.Forward)
	})
}

// Rewind moves a subscription's bookmarks back, after their partitions have become
// shorter.
func (c *Custody) Rewind(ctx context.Context, subscription string, marks ...Bookmark) error {
	return c.r.persist(ctx, "store its bookmarks", func(tx *transaction) error {
		return c.putBookmarks(tx, subscription, marks, inboxdb.Backward)
	})
}

func (c *Custody) putBookmarks(tx *transaction, subscription string, marks []Bookmark, d inboxdb.Direction) error {
	stored := make([]inboxdb.Bookmark, len(marks))
	for i, b := range marks {
		b.Topic, b.TopicID = text.Indexable(b.Topic, maxNameBytes), text.Indexable(b.TopicID, maxNameBytes)
		stored[i] = inboxdb.Bookmark(b)
	}
	return c.r.store.PutBookmarks(tx, text.Indexable(subscription, maxKeyBytes), stored, d)
}
