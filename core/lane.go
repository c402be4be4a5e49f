package core

import (
	"log/slog"
	"sync"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/text"
)

// Limit bounds the sending of a route or the calls of an effect, or those of each of
// its lanes. Zero is no bound. A limit holds over all instances.
type Limit struct {
	// Rate is the most messages sent in a second, retries included, in bursts of a
	// tenth of a second's worth. It may be a fraction.
	Rate float64
	// Concurrency is the most calls at once.
	Concurrency int
}

func (l Limit) validate(field string) error { return lanes.Limit(l).Validate(field) }

// laneNamer makes a user's function safe for the relay's reader, and the same for a
// message whose payload has not been read.
func laneNamer(name func(*Message) string, route string, log *slog.Logger) func(*Message) string {
	var once sync.Once
	return func(m *Message) (lane string) {
		defer func() {
			if v := recover(); v != nil {
				once.Do(func() {
					log.Error("postern: the Lane function panics; such events go by topic and tenant", "route", route, "reason", text.Panic(v))
				})
			}
		}()
		bare := *m
		bare.Payload, bare.Attempt, bare.Requeued = nil, 0, false
		return text.Storable(name(&bare), maxNameBytes)
	}
}
