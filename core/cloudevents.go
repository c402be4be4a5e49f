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
func (e *Event) checkCloudEvent() error {
	if strings.TrimSpace(e.ID) == "" {
		return errors.New("ID is blank")
	}
	return cmp.Or(wire.CheckSource(e.Source), wire.CheckContentType(e.ContentType), wire.CheckExtensions(e.Headers), e.checkEnvelope())
}

func (e *Event) checkEnvelope() error {
	if !wire.IsEnvelope(e.ContentType) {
		return nil
	}
	envelope, err := wire.ReadEnvelope(e.Payload)
	if err != nil {
		return err
	}
	if a := envelope.Attributes; a["specversion"] == "" || a["id"] != e.ID || a["source"] != e.Source || a["type"] != e.Type {
		return fmt.Errorf("receivers read a payload of type %s as the event itself, so it needs a specversion and the event's id, source and type; "+
			"to carry it as data, use application/json", wire.EnvelopeType)
	}
	return nil
}
