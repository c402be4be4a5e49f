package core

import "github.com/postern/postern/internal/wire"

// nameFromEnvelope lets a payload in structured mode describe its event.
func (e *Event) nameFromEnvelope() {
	if wire.IsEnvelope(e.ContentType) {
		*e = Event(wire.FillFromEnvelope(wire.Event(*e)))
	}
}

// checkCloudEvent refuses an event that its receivers would refuse, or would take
// for another.
func (m *Message) checkCloudEvent() error { return wire.Check(m.Topic, (*wire.Event)(&m.Event)) }
