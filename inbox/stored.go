package inbox

import (
	"encoding/json"

	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

// marshalStored returns all of a message but its body, as the tables hold it.
func marshalStored(m *Message) (string, error) {
	r := m.Receipt
	e := wire.Stored{
		Key: text.Raw(m.Key), ID: text.Raw(m.ID), Type: text.Raw(m.Type),
		ContentType: text.Raw(m.ContentType), CorrelationID: text.Raw(m.CorrelationID),
		System: text.Raw(r.System), Topic: text.Raw(r.Topic),
		Partition: r.Partition, Offset: r.Offset, HasOffset: r.HasOffset, Redelivered: r.Redelivered,
	}
	for _, h := range m.Headers {
		e.Headers = append(e.Headers, [2]text.Raw{text.Raw(h.Name), text.Raw(h.Value)})
	}
	stored, err := json.Marshal(e)
	return string(stored), err
}

func unmarshalStored(stored string, body []byte) (Message, error) {
	var e wire.Stored
	err := json.Unmarshal([]byte(stored), &e)
	m := Message{
		Key: string(e.Key), Body: body, ID: string(e.ID), Type: string(e.Type),
		ContentType: string(e.ContentType), CorrelationID: string(e.CorrelationID),
		Receipt: Receipt{
			System: string(e.System), Topic: string(e.Topic),
			Partition: e.Partition, Offset: e.Offset, HasOffset: e.HasOffset, Redelivered: e.Redelivered,
		},
	}
	for _, h := range e.Headers {
		m.Headers = append(m.Headers, Header{string(h[0]), string(h[1])})
	}
	return m, err
}
