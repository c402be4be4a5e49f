package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
)

var errHeld = &core.Failure{
	Kind: core.KindRetryable, Code: "kafka_held",
	Err: errors.New("kafka: not sent, because an earlier message of its key failed"),
}

// call is one Publish. It sends the batch in rounds, each finished before the
// next starts, and drops a key from later rounds once one of its messages has
// failed. Within a round, a key's records share one Kafka record batch, which
// the broker takes or refuses whole.
//
// A round is a list of indexes into the batch, in rising order.
type call struct {
	producer      *producer
	batch         []*core.Message
	records       []kgo.Record
	outcomes      []error
	severalTopics bool

	// failedKeys has the index of each key's first failure.
	failedKeys   map[string]int
	failedTopics map[string]error
	// outage, once set, is the outcome of everything not yet sent.
	outage error
}

func newCall(p *producer, batch []*core.Message, severalTopics bool) *call {
	return &call{
		producer: p, batch: batch, records: p.encoder.Encode(batch), outcomes: make([]error, len(batch)),
		severalTopics: severalTopics, failedKeys: map[string]int{}, failedTopics: map[string]error{},
	}
}

// splitAtTopicChanges splits a batch so that, within each part, a key goes to one topic.
// Nothing orders records across topics but waiting.
func splitAtTopicChanges(batch []*core.Message, mixed bool) [][]int {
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
	for n, err := range c.producer.flush(ctx, c.records, round) {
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
			topic := c.batch[i].Topic
			if c.failedTopics[topic] == nil {
				c.failedTopics[topic] = topicFailure(topic, err, c.severalTopics)
			}
			c.fail(i, c.failedTopics[topic])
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

// skip fails a message that must not be sent, and reports whether it did.
func (c *call) skip(i int) bool {
	m := c.batch[i]
	if c.outage != nil {
		c.outcomes[i] = c.outage
	} else if err := c.failedTopics[m.Topic]; err != nil {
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

// maxWireSize bounds a record's size in a batch, with every varint at its longest.
func maxWireSize(r *kgo.Record) int {
	size := 32 + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += 5 + len(h.Key) + len(h.Value)
	}
	return size
}
