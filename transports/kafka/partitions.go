package kafka

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/core"
)

const (
	// restTime is how long a route must have sent nothing, as during a pause, to
	// look at its topics again before it sends.
	restTime = 250 * time.Millisecond
	// layoutMaxAge is how long a busy route goes without looking.
	layoutMaxAge = 10 * time.Second
	// layoutTimeout bounds a look. After a failed one, the known counts hold.
	layoutTimeout = 2 * time.Second
)

// layout is what decides a key's partition.
type layout struct {
	// id tells a topic from an earlier one of its name. It is zero if not known.
	id         [16]byte
	partitions int
}

// layouts holds the one partition count of each of a route's topics. Left to
// themselves, the route's clients would each hash keys over the count that they
// last saw, and a key would go back and forth between two partitions.
type layouts struct {
	// looking has room for the one call that is asking the cluster.
	looking chan struct{}

	mu     sync.Mutex
	topics map[string]dated
}

type dated struct {
	layout
	seen time.Time
}

func newLayouts() *layouts {
	return &layouts{looking: make(chan struct{}, 1), topics: map[string]dated{}}
}

func (s *layouts) get(topic string) layout {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topics[topic].layout
}

// adopt returns a topic's count. The given one becomes that if there is none, as
// for a topic that the first record has just created.
func (s *layouts) adopt(topic string, partitions int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[topic].partitions == 0 {
		s.topics[topic] = dated{layout: layout{partitions: partitions}}
	}
	return s.topics[topic].partitions
}

// doubt makes the next call look at a topic again.
func (s *layouts) doubt(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics[topic] = dated{layout: s.topics[topic].layout}
}

func (s *layouts) learn(topic string, found layout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A broker may be behind with its metadata, but a topic never shrinks.
	if known := s.topics[topic]; known.id == found.id && found.id != [16]byte{} {
		found.partitions = max(found.partitions, known.partitions)
	}
	s.topics[topic] = dated{found, time.Now()}
}

func (s *layouts) stale(topics []string, since time.Time) (stale []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, topic := range topics {
		if seen := s.topics[topic].seen; seen.Before(since) || time.Since(seen) > layoutMaxAge {
			stale = append(stale, topic)
		}
	}
	return stale
}

// refresh looks at the topics that have not been seen since the given time. It
// leaves errors for the send to meet and report.
func (s *layouts) refresh(ctx context.Context, l *lane, topics []string, since time.Time) {
	if len(s.stale(topics, since)) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, layoutTimeout)
	defer cancel()
	select {
	case s.looking <- struct{}{}:
		defer func() { <-s.looking }()
	case <-ctx.Done():
		return
	}
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range s.stale(topics, since) {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	if len(request.Topics) == 0 || l.connect(ctx) != nil {
		return
	}
	reply, err := request.RequestWith(ctx, l.client)
	if err != nil {
		return
	}
	for _, topic := range reply.Topics {
		if topic.ErrorCode == 0 && topic.Topic != nil && len(topic.Partitions) > 0 {
			s.learn(*topic.Topic, layout{topic.TopicID, len(topic.Partitions)})
		}
	}
}

// keyedTopics returns the topics to which a batch sends a key.
func keyedTopics(batch []*core.Message) (topics []string) {
	for _, m := range batch {
		if m.Key != "" && (len(topics) == 0 || topics[len(topics)-1] != m.Topic) {
			topics = append(topics, m.Topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// pins is the partitioner of one client. It hashes over counts that are fixed for
// the client's life, so that they cannot change within a call.
type pins struct {
	inner   kgo.Partitioner
	layouts *layouts
	// topics maps a topic to the layout under which it was first sent to.
	topics sync.Map
	// behind is set if the client knew fewer partitions than the route.
	behind atomic.Bool
}

// current reports whether the client can go on sending to the topics.
func (p *pins) current(topics []string) bool {
	return !p.behind.Load() && !slices.ContainsFunc(topics, func(topic string) bool {
		pinned, ok := p.topics.Load(topic)
		return ok && pinned != p.layouts.get(topic)
	})
}

// pin fixes the layouts that are known, before the client loads its own metadata.
func (p *pins) pin(topics []string) {
	for _, topic := range topics {
		if _, ok := p.topics.Load(topic); !ok {
			p.topics.Store(topic, p.layouts.get(topic))
		}
	}
}

func (p *pins) ForTopic(topic string) kgo.TopicPartitioner {
	pinned := &pinnedTopic{TopicPartitioner: p.inner.ForTopic(topic), pins: p, topic: topic}
	if batched, ok := pinned.TopicPartitioner.(kgo.TopicPartitionerOnNewBatch); ok {
		return struct {
			*pinnedTopic
			kgo.TopicPartitionerOnNewBatch
		}{pinned, batched}
	}
	return pinned
}

type pinnedTopic struct {
	kgo.TopicPartitioner
	pins       *pins
	topic      string
	partitions int
}

func (t *pinnedTopic) PartitionByBackup(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	if r.Key != nil && t.RequiresConsistency(r) {
		if t.partitions == 0 {
			t.partitions = t.pins.layouts.adopt(t.topic, n)
		}
		if n < t.partitions {
			t.pins.behind.Store(true)
			t.pins.layouts.doubt(t.topic)
			return -1 // Fails the record as an outage, which replaces the client.
		}
		n = t.partitions
	}
	if inner, ok := t.TopicPartitioner.(kgo.TopicBackupPartitioner); ok {
		return inner.PartitionByBackup(r, n, backup)
	}
	return t.Partition(r, n)
}
