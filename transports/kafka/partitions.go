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
	// idleTime is how long a route must have sent nothing, as during a pause, to
	// read its layouts again before it sends.
	idleTime = 250 * time.Millisecond
	// layoutMaxAge is how long a busy route goes without reading them.
	layoutMaxAge = 10 * time.Second
	// layoutTimeout bounds that read. After a failed one, the known counts hold.
	layoutTimeout = 2 * time.Second
)

// layout is what decides a key's partition.
type layout struct {
	// id tells a topic from an earlier one of its name. It is zero if not known.
	id         [16]byte
	partitions int
}

// layoutCache holds the one partition count of each of a route's topics. Left to
// themselves, the route's clients would each hash keys over the count that they
// last saw, and a key would go back and forth between two partitions.
type layoutCache struct {
	// refreshing has room for the one call that is asking the cluster.
	refreshing chan struct{}

	mu     sync.Mutex
	topics map[string]cachedLayout
}

type cachedLayout struct {
	layout
	seen time.Time
}

func newLayoutCache() *layoutCache {
	return &layoutCache{refreshing: make(chan struct{}, 1), topics: map[string]cachedLayout{}}
}

func (c *layoutCache) get(topic string) layout {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topics[topic].layout
}

// getOrSet returns a topic's count. The given one becomes that if there is none, as
// for a topic that the first record has just created.
func (c *layoutCache) getOrSet(topic string, partitions int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics[topic].partitions == 0 {
		c.topics[topic] = cachedLayout{layout: layout{partitions: partitions}}
	}
	return c.topics[topic].partitions
}

// expire makes the next call read a topic's layout again.
func (c *layoutCache) expire(topic string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.topics[topic] = cachedLayout{layout: c.topics[topic].layout}
}

func (c *layoutCache) update(topic string, found layout) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A broker may be behind with its metadata, but a topic never shrinks.
	if known := c.topics[topic]; known.id == found.id && found.id != [16]byte{} {
		found.partitions = max(found.partitions, known.partitions)
	}
	c.topics[topic] = cachedLayout{found, time.Now()}
}

func (c *layoutCache) stale(topics []string, since time.Time) (stale []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, topic := range topics {
		if seen := c.topics[topic].seen; seen.Before(since) || time.Since(seen) > layoutMaxAge {
			stale = append(stale, topic)
		}
	}
	return stale
}

// refresh reads the layouts that have not been read since the given time. It
// leaves errors for the send to meet and report.
func (c *layoutCache) refresh(ctx context.Context, p *producer, topics []string, since time.Time) {
	if len(c.stale(topics, since)) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, layoutTimeout)
	defer cancel()
	select {
	case c.refreshing <- struct{}{}:
		defer func() { <-c.refreshing }()
	case <-ctx.Done():
		return
	}
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range c.stale(topics, since) {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	if len(request.Topics) == 0 || p.connect(ctx) != nil {
		return
	}
	reply, err := request.RequestWith(ctx, p.client)
	if err != nil {
		return
	}
	for _, topic := range reply.Topics {
		if topic.ErrorCode == 0 && topic.Topic != nil && len(topic.Partitions) > 0 {
			c.update(*topic.Topic, layout{topic.TopicID, len(topic.Partitions)})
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

// pinnedPartitioner is the partitioner of one client. It hashes over counts that are
// fixed for the client's life, so that they cannot change within a call.
type pinnedPartitioner struct {
	inner   kgo.Partitioner
	layouts *layoutCache
	// topics maps a topic to the layout under which it was first sent to.
	topics sync.Map
	// behind is set if the client knew fewer partitions than the route.
	behind atomic.Bool
	// avoided holds the partitions that the round's keyless records go around.
	avoided atomic.Pointer[troubles]
}

// current reports whether the client can go on sending to the topics.
func (p *pinnedPartitioner) current(topics []string) bool {
	return !p.behind.Load() && !slices.ContainsFunc(topics, func(topic string) bool {
		pinned, ok := p.topics.Load(topic)
		return ok && pinned != p.layouts.get(topic)
	})
}

// pin fixes the layouts that are known, before the client loads its own metadata.
func (p *pinnedPartitioner) pin(topics []string, avoided troubles) {
	p.avoided.Store(&avoided)
	for _, topic := range topics {
		if _, ok := p.topics.Load(topic); !ok {
			p.topics.Store(topic, p.layouts.get(topic))
		}
	}
}

func (p *pinnedPartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	pinned := &pinnedTopic{TopicPartitioner: p.inner.ForTopic(topic), owner: p, topic: topic}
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
	owner      *pinnedPartitioner
	topic      string
	partitions int
}

func (t *pinnedTopic) avoided() map[int32]trouble { return (*t.owner.avoided.Load())[t.topic] }

// RequiresConsistency also holds while a partition is avoided, so that franz-go numbers them all.
func (t *pinnedTopic) RequiresConsistency(r *kgo.Record) bool {
	return t.TopicPartitioner.RequiresConsistency(r) || t.avoided() != nil
}

func (t *pinnedTopic) PartitionByBackup(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	if r.Key == nil || !t.TopicPartitioner.RequiresConsistency(r) {
		number, avoided := choose(t.TopicPartitioner, r, n, backup), t.avoided()
		for left := len(avoided); left > 0 && avoided[number].outcome != nil; left-- {
			number = (number + 1) % int32(n)
		}
		return int(number)
	}
	if t.partitions == 0 {
		t.partitions = t.owner.layouts.getOrSet(t.topic, n)
	}
	if n < t.partitions {
		t.owner.behind.Store(true)
		t.owner.layouts.expire(t.topic)
		return -1 // Fails the record as an outage, which replaces the client.
	}
	return int(choose(t.TopicPartitioner, r, t.partitions, backup))
}

func choose(p kgo.TopicPartitioner, r *kgo.Record, n int, backup kgo.TopicBackupIter) int32 {
	if p, ok := p.(kgo.TopicBackupPartitioner); ok {
		return int32(p.PartitionByBackup(r, n, backup))
	}
	return int32(p.Partition(r, n))
}
