package core

import (
	"fmt"
	"log/slog"
	"math"
	"sync"

	"github.com/postern/postern/internal/text"
)

// Limit bounds the sending of a route, or of each of its lanes. Zero is no bound.
// A route has one holder at a time, so a limit holds over all instances.
type Limit struct {
	// Rate is the most messages sent in a second, retries included, in bursts of a
	// tenth of a second's worth. It may be a fraction.
	Rate float64
	// Concurrency is the most calls to the transport at once.
	Concurrency int
}

func (l Limit) validate(field string) error {
	if l.Rate < 0 || math.IsNaN(l.Rate) || math.IsInf(l.Rate, 0) {
		return fmt.Errorf("%s.Rate is %v; it must be a positive number, or zero for no limit", field, l.Rate)
	}
	if l.Concurrency < 0 {
		return fmt.Errorf("%s.Concurrency is %d; it must not be negative", field, l.Concurrency)
	}
	return nil
}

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
