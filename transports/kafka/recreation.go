package kafka

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/internal/wake"
)

const topicCheckInterval = 2 * time.Second

var errRecreated = errors.New("a topic was deleted and made again")

// topicIDs holds the id under which a member first met each topic. A client never
// takes up another, so a member that finds one is replaced.
type topicIDs struct {
	mu  sync.Mutex
	ids map[string]kadm.TopicID
	// disowned holds the topics for which a broker has refused the client's id.
	disowned map[string]bool
}

// adopt notes the ids of new topics, and reports whether the others still have theirs.
func (t *topicIDs) adopt(topics kadm.TopicDetails) (same bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, topic := range topics {
		if id, known := t.ids[name]; topic.Err == nil && known && id != topic.ID {
			return false
		} else if topic.Err == nil {
			t.ids[name] = topic.ID
		}
	}
	return true
}

func (t *topicIDs) get(topic string) kadm.TopicID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ids[topic]
}

func (t *topicIDs) disown(topic string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.disowned[topic] = true
}

// takeDisowned returns the topics that were disowned since the last call.
func (t *topicIDs) takeDisowned() map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer clear(t.disowned)
	return maps.Clone(t.disowned)
}

// watchTopics ends the member once brokers go on refusing its id for a topic that exists.
// They also do so for a moment after a topic is made.
func (m *member) watchTopics() {
	var earlier map[string]bool
	for wake.Sleep(m.ctx, topicCheckInterval) {
		disowned := m.topics.takeDisowned()
		for name := range disowned {
			found, err := m.admin.ListTopics(m.ctx, name)
			exists := err == nil && found.Has(name) && found[name].Err == nil
			if disowned[name] = exists; exists && (earlier[name] || !m.topics.adopt(found)) {
				m.end(errRecreated)
			}
		}
		earlier = disowned
	}
}

// Kafka may store a commit by its topic's name alone. One that a member makes just after
// the topic was made again would then pass over the new records. So each commit's
// metadata names the topic that it is for, as "postern/CLUSTER/TOPIC-ID".

func (m *member) stampPrefix() string { return "postern/" + *m.cluster.Load() + "/" }

func (m *member) stamp(request *kmsg.OffsetCommitRequest) error {
	for _, topic := range request.Topics {
		if id := m.topics.get(topic.Topic); id != (kadm.TopicID{}) {
			stamp := m.stampPrefix() + id.String()
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = &stamp
			}
		}
	}
	return nil
}

// commits returns the group's commits, without those for an earlier topic of the same name.
func (m *member) commits(ctx context.Context) (valid kadm.OffsetResponses, err error) {
	valid, err = m.admin.FetchOffsets(ctx, m.config.group)
	valid.DeleteFunc(func(o kadm.OffsetResponse) bool {
		stamped, ours := strings.CutPrefix(o.Metadata, m.stampPrefix())
		id := m.topics.get(o.Topic)
		return o.Err == nil && (o.At < 0 || ours && id != kadm.TopicID{} && stamped != id.String())
	})
	if err == nil {
		err = valid.Error()
	}
	return valid, err
}
