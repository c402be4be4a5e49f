package kafka

import (
	"maps"
	"sync"
	"time"
)

const (
	// lagLimit is how long a round waits for some partitions while others answer.
	lagLimit = 3 * time.Second
	// troubleMaxAge ends a trouble that nothing has tried since, as when keyless
	// records go around it.
	troubleMaxAge = time.Minute
	// wholeTopic stands for all of a topic's partitions.
	wholeTopic = -1
)

// trouble is why a topic or partition took no records when it was last tried.
type trouble struct {
	outcome error
	seen    time.Time
}

// troubles maps topics to their partitions' troubles. It is never changed in place.
type troubles map[string]map[int32]trouble

// with returns a copy that has one more.
func (t troubles) with(p partition, outcome error) troubles {
	topic := map[int32]trouble{}
	maps.Copy(topic, t[p.topic])
	topic[p.number] = trouble{outcome, time.Now()}
	all := troubles{}
	maps.Copy(all, t)
	all[p.topic] = topic
	return all
}

// without returns a copy that lacks those that are over, or nil if all are.
func (t troubles) without(over func(partition, trouble) bool) (rest troubles) {
	for name, topic := range t {
		topic = maps.Clone(topic)
		maps.DeleteFunc(topic, func(number int32, tr trouble) bool { return over(partition{name, number}, tr) })
		if len(topic) == 0 {
			continue
		}
		if rest == nil {
			rest = troubles{}
		}
		rest[name] = topic
	}
	return rest
}

// health is what a route's calls have learnt of the cluster.
//
// A call returns its outcomes together, so one record that waits for a broken topic or
// partition would delay its whole batch, and soon every call. Such a record therefore
// fails unsent, except in a probe: a call that has nothing else to send. A route makes one
// probe at a time, and the relay's retries supply them.
type health struct {
	probe sync.Mutex

	mu    sync.Mutex
	known troubles
	// expires is when known must be looked through for old ones.
	expires time.Time
	// answered is the start of the latest round of which Kafka took a record.
	answered time.Time
}

func (h *health) troubles() troubles {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.known != nil && time.Now().After(h.expires) {
		h.known = h.known.without(func(_ partition, t trouble) bool { return time.Since(t.seen) > troubleMaxAge })
		h.expires = time.Now().Add(time.Second)
	}
	return h.known
}

func (h *health) note(p partition, outcome error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.known = h.known.with(p, outcome)
}

// mend ends a topic's trouble. It also ends those of all partitions that have not failed
// since the probe began, as a broker's partitions come back together.
func (h *health) mend(topics map[string]bool, probeBegan time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.known = h.known.without(func(p partition, t trouble) bool {
		return t.seen.Before(probeBegan) && (p.number != wholeTopic || topics[p.topic])
	})
}

func (h *health) answer(roundBegan time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if roundBegan.After(h.answered) {
		h.answered = roundBegan
	}
}

// answeredSince reports whether the cluster has taken a record that was sent since then.
func (h *health) answeredSince(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.answered.Before(t)
}
