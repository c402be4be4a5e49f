package inbox

import (
	"encoding/json"
	"fmt"
	"net/url"
	"unicode/utf8"
)

// envelope is a stored message without its body.
type envelope struct {
	Key           rawText      `json:"key,omitempty"`
	Headers       [][2]rawText `json:"headers,omitempty"`
	ID            rawText      `json:"id,omitempty"`
	Type          rawText      `json:"type,omitempty"`
	ContentType   rawText      `json:"content_type,omitempty"`
	CorrelationID rawText      `json:"correlation_id,omitempty"`
	System        rawText      `json:"broker,omitempty"`
	Topic         rawText      `json:"topic,omitempty"`
	Partition     int32        `json:"partition,omitempty"`
	Offset        int64        `json:"offset,omitempty"`
	HasOffset     bool         `json:"has_offset,omitempty"`
	Redelivered   bool         `json:"redelivered,omitempty"`
}

func sealEnvelope(m *Message) (string, error) {
	r := m.Receipt
	e := envelope{
		Key: rawText(m.Key), ID: rawText(m.ID), Type: rawText(m.Type),
		ContentType: rawText(m.ContentType), CorrelationID: rawText(m.CorrelationID),
		System: rawText(r.System), Topic: rawText(r.Topic),
		Partition: r.Partition, Offset: r.Offset, HasOffset: r.HasOffset, Redelivered: r.Redelivered,
	}
	for _, h := range m.Headers {
		e.Headers = append(e.Headers, [2]rawText{rawText(h.Name), rawText(h.Value)})
	}
	sealed, err := json.Marshal(e)
	return string(sealed), err
}

func openEnvelope(sealed string, body []byte) (Message, error) {
	var e envelope
	err := json.Unmarshal([]byte(sealed), &e)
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

// rawText is any bytes. It percent-encodes what jsonb cannot hold, and leaves
// the rest readable.
type rawText string

func (t rawText) MarshalText() ([]byte, error) {
	out := make([]byte, 0, len(t))
	for s := string(t); s != ""; {
		r, width := utf8.DecodeRuneInString(s)
		if r == 0 || r == '%' || r == utf8.RuneError && width == 1 {
			out = fmt.Appendf(out, "%%%02X", s[0])
		} else {
			out = append(out, s[:width]...)
		}
		s = s[width:]
	}
	return out, nil
}

func (t *rawText) UnmarshalText(encoded []byte) error {
	s, err := url.PathUnescape(string(encoded))
	*t = rawText(s)
	return err
}
