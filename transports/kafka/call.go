package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
)

var errHeld = &core.Failure{
	Kind: core.KindPlain, Code: "kafka_held",
	Err: errors.New("kafka: not sent, because an earlier message of its key failed"),
}

// call is one Publish. It sends the batch in rounds, each finished before the
// next starts, and drops a key from later rounds once one of its messages has
// failed. Within a round, a key's records share one Kafka record batch, which
// the broker takes or refuses whole.
//
// A round is a list of indexes into the batch, in rising order.
type call struct {
	producer *producer
	batch    []*core.Message
	records  []kgo.Record
	outcomes []error

	// failedKeys has the index of each key's first failure.
	failedKeys map[string]int
	// avoided holds the topics and partitions to which nothing more is sent.
	avoided troubles
	// outage, once set, is the outcome of everything not yet sent.
	outage error
	// probe says that the call tries what the route avoids, and has all its time for that.
	probe bool
}

func newCall(p *producer, batch []*core.Message) *call {
	return &call{
		producer: p, batch: batch, records: p.encoder.Encode(batch), outcomes: make([]error, len(batch)),
		failedKeys: map[string]int{}, avoided: p.health.troubles(),
	}
}

func (c *call) run(ctx context.Context, resumed time.Time) []error {
	health := c.producer.health
	if c.avoided != nil && c.skipAll() {
		if !health.probe.TryLock() {
			return c.outcomes
		}
		defer health.probe.Unlock()
		defer c.mend(time.Now())
		c.probe, c.avoided = true, nil
		clear(c.outcomes)
		clear(c.failedKeys)
	}
	keyed := slices.DeleteFunc(keyedTopics(c.batch), func(topic string) bool { return c.avoided[topic][wholeTopic].outcome != nil })
	c.producer.begin(ctx, keyed, resumed)
	for _, part := range splitAtTopicChanges(c.batch) {
		c.send(ctx, part)
	}
	return c.outcomes
}

// skipAll fails the messages that must not be sent, and reports whether that is all of them.
func (c *call) skipAll() bool {
	all := true
	for i := range c.batch {
		all = c.skip(i) && all
	}
	return all
}

// mend tells the route what a probe has found to work.
func (c *call) mend(began time.Time) {
	topics := map[string]bool{}
	for i, m := range c.batch {
		if c.outcomes[i] == nil {
			topics[m.Topic] = true
		}
	}
	if len(topics) > 0 {
		c.producer.health.mend(topics, began)
	}
}

// splitAtTopicChanges splits a batch so that, within each part, a key goes to one topic.
// Nothing orders records across topics but waiting.
func splitAtTopicChanges(batch []*core.Message) [][]int {
	mixed := slices.ContainsFunc(batch, func(m *core.Message) bool { return m.Topic != batch[0].Topic })
	type place struct {
		topic string
		part  int
	}
	all := [][]int{make([]int, 0, len(batch))}
	latest := map[string]place{}
	for i, m := range batch {
		part := 0
		if mixed && m.Key != "" {
			before, seen := latest[m.Key]
			if part = before.part; seen && before.topic != m.Topic {
				part++
			}
			latest[m.Key] = place{m.Topic, part}
		}
		if part == len(all) {
			all = append(all, nil)
		}
		all[part] = append(all[part], i)
	}
	return all
}

// send cuts a part into rounds that fit one record batch. A record too large for
// one gets a round to itself, so that nothing passes it when it is refused.
func (c *call) send(ctx context.Context, part []int) {
	start, size := 0, batchOverhead
	for n, i := range part {
		r := &c.records[i]
		grows := maxWireSize(r)
		if size += grows; size > int(c.producer.config.batchBytes(r.Topic)) {
			c.round(ctx, part[start:n])
			start, size = n, batchOverhead+grows
		}
	}
	c.round(ctx, part[start:])
}

func (c *call) round(ctx context.Context, round []int) {
	round = slices.DeleteFunc(round, c.skip)
	if len(round) == 0 {
		return
	}
	var refused []int
	var broken bool
	began := time.Now()
	for n, err := range c.flush(ctx, round, began) {
		if err == nil {
			continue
		}
		i := round[n]
		switch about := scopeOf(err); {
		case len(round) > 1 && (about == ofRecord || errors.Is(err, errWithdrawn)):
			refused = append(refused, i)
		case about == ofRecord:
			c.fail(i, recordFailure(c.batch[i], err))
		case about == ofTopic:
			c.avoid(i, wholeTopic, err)
			broken = true
		case c.producer.health.answeredSince(began):
			// The cluster works, apart from this partition.
			c.avoid(i, c.records[i].Partition, err)
			broken = true
		default:
			if c.outage == nil {
				c.outage = outageFailure(err, c.producer.dialError())
			}
			c.fail(i, c.outage)
			broken = true
		}
	}
	if broken {
		// A client can remember an error for good, such as a refused producer id.
		c.producer.disconnect()
	}
	// A refusal fails all of a partition's records, so halve until the cause is alone.
	half := len(refused) / 2
	c.round(ctx, refused[:half])
	c.round(ctx, refused[half:])
}

// flush sends a round, and gives up on records that lag behind the route's others.
func (c *call) flush(ctx context.Context, round []int, began time.Time) []error {
	p := c.producer
	results := p.flush(ctx, c.records, round, c.avoided, func(acknowledged bool) bool {
		return !c.probe && (acknowledged || p.health.answeredSince(began))
	})
	if slices.Contains(results, nil) {
		p.health.answer(began)
	}
	return results
}

// avoid fails a message for its topic's or partition's trouble, and tells the route.
func (c *call) avoid(i int, number int32, err error) {
	p := partition{c.batch[i].Topic, number}
	outcome := c.avoided[p.topic][number].outcome
	if outcome == nil {
		outcome = troubleFailure(p, err)
		c.avoided = c.avoided.with(p, outcome)
		c.producer.health.note(p, outcome)
	}
	c.fail(i, outcome)
}

// troubleOf returns the outcome of a message whose topic or partition is avoided, or nil.
func (c *call) troubleOf(i int) error {
	r := &c.records[i]
	topic := c.avoided[r.Topic]
	if whole := topic[wholeTopic].outcome; whole != nil || topic == nil {
		return whole
	}
	if number, fixed := c.producer.partitionOf(r); fixed {
		return topic[number].outcome
	}
	return nil
}

// skip fails a message that must not be sent, and reports whether it did.
func (c *call) skip(i int) bool {
	m := c.batch[i]
	if c.outcomes[i] != nil {
		return true
	}
	if c.outage != nil {
		c.outcomes[i] = c.outage
	} else if err := c.troubleOf(i); err != nil {
		c.fail(i, err)
	} else if first, failed := c.failedKeys[m.Key]; failed && first < i {
		c.outcomes[i] = errHeld
	}
	return c.outcomes[i] != nil
}

func (c *call) fail(i int, err error) {
	c.outcomes[i] = err
	key := c.batch[i].Key
	if first, failed := c.failedKeys[key]; key != "" && (!failed || i < first) {
		c.failedKeys[key] = i
	}
}

// batchOverhead covers a record batch's header and the request around it.
const batchOverhead = 1 << 10

// maxWireSize bounds a record's size in a batch.
func maxWireSize(r *kgo.Record) int {
	size := 32 + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += kbin.VarintLen(int32(len(h.Key))) + len(h.Key) + kbin.VarintLen(int32(len(h.Value))) + len(h.Value)
	}
	return size
}
