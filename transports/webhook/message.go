package webhook

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/wire"
)

// message makes an inbox message of a request whose body is verified. It takes
// only headers that belong to the event, since a parked message is stored whole
// and a request also carries credentials and cookies.
func (h *handler) message(header http.Header, body []byte, signer secret) (inbox.Message, *wire.Alias, *refusal) {
	fields := 0
	for _, values := range header {
		fields += len(values)
	}
	if fields > wire.MaxHeaders {
		return inbox.Message{}, nil, &refusal{http.StatusRequestHeaderFieldsTooLarge, wire.ErrTooManyHeaders.Error()}
	}
	m := inbox.Message{Body: body, ContentType: header.Get("Content-Type")}
	fromPostern := header.Get(headerCoverSignature) != ""
	var refused *refusal
	switch attributes := attributeNames(header); {
	case fromPostern && signer.covers(header):
		m.Headers = pick(header, coveredNames(header))
	case fromPostern:
		// Not 401: a proxy may have changed a header that only this event has.
		refused = &refusal{http.StatusPreconditionFailed, "a header listed in postern-signed-headers was changed or dropped on the way"}
	case h.cfg.Sender == "":
		refused = &refusal{http.StatusUnauthorized, "postern-signature is missing; to admit other senders, the receiver must set Sender"}
	case len(attributes) > 0 && h.cfg.TrustHeaders:
		m.Headers = pick(header, attributes)
	case len(attributes) == 0 || wire.Structured(m.ContentType):
		readBody(&m)
	default:
		refused = &refusal{http.StatusUnauthorized, "the ce- headers are unsigned; use structured mode, or have the receiver set TrustHeaders"}
	}
	var alias *wire.Alias
	if refused == nil && h.cfg.Sender != "" {
		alias, refused = h.name(&m, header.Get(headerID), fromPostern)
	}
	m.Headers = append(m.Headers, pick(header, []string{wire.TraceParent, wire.TraceState})...)
	m.Receipt.System = "webhook"
	return m, alias, refused
}

// name gives a message the Sender as its source and webhook-id as its id, so that
// these stay the same whatever a replay adds or strips.
//
// Only Postern's sender percent-encodes webhook-id, but format 1 decoded everyone's.
// So the inbox is told the other reading too, and the receipt's topic marks the
// rows whose id is as it was sent.
func (h *handler) name(m *inbox.Message, sent string, fromPostern bool) (*wire.Alias, *refusal) {
	decoded := wire.Unescape(wire.ID, sent)
	id, alias := decoded, &wire.Alias{ID: sent, Topic: h.cfg.Sender}
	if wire.Structured(m.ContentType) {
		alias.Payload = format1Payload(m.Body, len(m.Headers) > 0)
		if err := unwrap(m); err != nil {
			return nil, &refusal{http.StatusUnprocessableEntity, err.Error()}
		}
	}
	if !fromPostern {
		id, m.Receipt.Topic, alias.ID, alias.Topic = sent, h.cfg.Sender, decoded, ""
	}
	// They come last, and so win.
	m.Headers = append(m.Headers, inbox.Header{Name: wire.Prefix + wire.Source, Value: h.cfg.Sender}, inbox.Header{Name: wire.Prefix + wire.ID, Value: id})
	if sent == decoded && alias.Payload == nil {
		return nil, nil
	}
	return alias, nil
}

// format1Payload works out what format 1 took for a structured event's payload.
func format1Payload(body []byte, besideHeaders bool) func() []byte {
	return func() []byte {
		if besideHeaders || len(wire.TrimBOM(body)) < len(body) {
			return body
		}
		envelope, _ := wire.ReadEnvelope(body) // unwrap has read it.
		return envelope.Data
	}
}

func attributeNames(header http.Header) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(header)), func(name string) bool { return !isAttribute(name) })
}

func pick(header http.Header, names []string) (picked []inbox.Header) {
	for _, name := range names {
		for _, value := range header.Values(name) {
			picked = append(picked, inbox.Header{Name: name, Value: value})
		}
	}
	return picked
}

// readBody finds a structured CloudEvent, or else the "type" that Standard
// Webhooks recommends. The content type is unsigned, so it cannot make one pass
// for the other.
func readBody(m *inbox.Message) {
	var body struct {
		SpecVersion string `json:"specversion"`
		Type        string `json:"type"`
	}
	_ = json.Unmarshal(wire.TrimBOM(m.Body), &body) // Any other body is an event without a type.
	if body.SpecVersion != "" || wire.Structured(m.ContentType) {
		m.ContentType = wire.EnvelopeType
	} else {
		m.Type = body.Type
	}
}

// unwrap puts a structured event in binary mode, where its id and source can be
// replaced. It leaves no content type, since data that is an envelope too would
// then be read as one.
func unwrap(m *inbox.Message) error {
	e, err := inbox.Decode(*m)
	*m = inbox.Message{Body: e.Payload, Headers: []inbox.Header{{Name: wire.Prefix + wire.DataContentType, Value: e.ContentType}}}
	for name, value := range e.Attributes {
		m.Headers = append(m.Headers, inbox.Header{Name: wire.Prefix + name, Value: value})
	}
	for name, value := range e.Headers {
		m.Headers = append(m.Headers, inbox.Header{Name: name, Value: value})
	}
	return err
}
