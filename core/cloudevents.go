package core

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/wire"
)

// nameFromEnvelope lets a payload in structured mode name its event.
func (e *Event) nameFromEnvelope() {
	if !wire.IsEnvelope(e.ContentType) {
		return
	}
	envelope, _ := wire.ReadEnvelope(e.Payload) // checkEnvelope reports the error.
	e.ID = cmp.Or(e.ID, envelope.Attributes["id"])
	e.Source = cmp.Or(e.Source, envelope.Attributes["source"])
	e.Type = cmp.Or(e.Type, envelope.Attributes["type"])
}

// checkCloudEvent refuses an event that its receivers would refuse, or would take
// for another.
func (m *Message) checkCloudEvent() error {
	if strings.TrimSpace(m.ID) == "" {
		return errors.New("ID is blank")
	}
	return cmp.Or(wire.CheckSource(m.Source), wire.CheckContentType(m.ContentType), wire.CheckExtensions(m.Headers), m.checkEnvelope())
}

func (m *Message) checkEnvelope() error {
	if !wire.IsEnvelope(m.ContentType) {
		return nil
	}
	envelope, err := wire.ReadEnvelope(m.Payload)
	if err != nil {
		return err
	}
	if a := envelope.Attributes; a["specversion"] == "" || a["id"] != wire.SentID(m.Topic, m.ID, m.Headers) || a["source"] != m.Source || a["type"] != m.Type {
		return fmt.Errorf("receivers read a payload of type %s as the event itself, so it needs a specversion and the event's id, source and type; "+
			"to carry it as data, use application/json", wire.EnvelopeType)
	}
	return nil
}
