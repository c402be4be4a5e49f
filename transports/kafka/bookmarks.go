package kafka

import (
	"context"
	"maps"
	"time"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/wake"
)

const (
	bookmarkInterval = 10 * time.Second
	// bookmarkTimeout bounds the last write. Without it, a loss may be reported as
	// starting a little early.
	bookmarkTimeout = time.Second
)

// subscription names the group among those of all clusters.
func (m *member) subscription() string { return "kafka/" + *m.cluster.Load() + "/" + m.config.group }

// keepBookmarks copies the member's progress into the consumer's database until ctx
// ends. By default Kafka forgets an idle group's offsets after a week, just as its
// unread records begin to expire.
func (m *member) keepBookmarks(ctx context.Context) {
	if m.custody == nil {
		return
	}
	stored := map[partition]inbox.Bookmark{}
	for wake.Sleep(ctx, bookmarkInterval) {
		m.storeBookmarks(ctx, stored)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bookmarkTimeout)
	defer cancel()
	m.storeBookmarks(ctx, stored)
}

// storeBookmarks writes those that differ from stored, and updates stored.
func (m *member) storeBookmarks(ctx context.Context, stored map[partition]inbox.Bookmark) {
	m.mu.Lock()
	current := maps.Clone(m.released)
	for id, a := range m.assigned {
		current[id] = a.bookmark()
	}
	m.mu.Unlock()
	var changed []inbox.Bookmark
	for id, b := range current {
		if b != stored[id] && b.TopicID != "" {
			changed = append(changed, b)
		}
	}
	if len(changed) > 0 && m.custody.Advance(ctx, m.subscription(), changed...) == nil {
		maps.Copy(stored, current)
	}
}

func (a *assignment) bookmark() inbox.Bookmark {
	p := a.progress()
	return inbox.Bookmark{Topic: a.topic, Partition: a.number, TopicID: a.topicID, Offset: p.Offset, SentAt: p.sentAt}
}
