package inbox

import (
	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

// Decode reads a message as a CloudEvent. The content type picks the mode: in
// structured JSON mode the body names the event, and headers only fill what it
// lacks. Attributes in headers may have any protocol's prefix. Letter case in
// header names does not matter, and the last of a repeated header counts.
//
// Without a CloudEvents id, the event's ID is Watermill's UUID, the protocol's
// own id or Debezium's "id" header, in that order, or else empty. Headers that
// fill no field are kept in the event's Headers. An attribute among them is
// decoded and named as on Kafka, such as "ce_subject", however it came. A Kafka
// record with a null value has the ContentType [core.Tombstone].
//
// With an error, Decode also returns as much of the event as it could read.
func Decode(m Message) (core.Event, error) {
	// Format 1 ended the headers of a webhook that had a Sender with these two.
	if n := len(m.Headers); m.Receipt.System == "webhook" && n >= 2 && m.Headers[n-2].Name == "ce-source" && m.Headers[n-1].Name == "ce-id" {
		return m.decode(wire.Format1Webhook)
	}
	return m.decode(wire.Current)
}

func (m *Message) decode(reading wire.Reading) (core.Event, error) {
	own := wire.Message{ID: m.ID, Type: m.Type, Key: m.Key, ContentType: m.ContentType, CorrelationID: m.CorrelationID, Body: m.Body}
	e, err := wire.Decode(own, m.Headers, reading)
	if m.Body == nil && m.Receipt.System == "kafka" {
		e.ContentType = core.Tombstone
	}
	return core.Event(e), err
}
