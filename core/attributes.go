package core

import (
	"time"

	"github.com/postern/postern/internal/wire"
)

// Attributes yields the event's attributes, and counts it as due no sooner than it
// was enqueued. So a backdated event's first delivery does not look old either.
func (m *Message) Attributes(yield func(name, value string) bool) { m.attributes(m.CreatedAt, yield) }

// Attributes yields the event's CloudEvents attributes, without those that are
// empty. A transport sends each as a header under its protocol's prefix, such
// as "ce_" on Kafka, and sends ContentType in the protocol's own field.
// "duetime" is AvailableAt, if that is well after OccurredAt; an inbox would
// otherwise take the event for one that it may have forgotten.
//
//	for name, value := range e.Attributes { ... }
func (e *Event) Attributes(yield func(name, value string) bool) { e.attributes(time.Time{}, yield) }

func (e *Event) attributes(enqueued time.Time, yield func(name, value string) bool) {
	for a, value := range wire.Encode((*wire.Event)(e), enqueued) {
		if !yield(a.Name, value) {
			return
		}
	}
}
