package webhook

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/inbox"
)

const structuredType = "application/cloudevents"

// message makes an inbox message of a request whose body is verified. It takes
// only headers that belong to the event, since a parked message is stored whole
// and a request also carries credentials and cookies.
func (h *handler) message(header http.Header, body []byte, signer secret) (inbox.Message, *refusal) {
	m := inbox.Message{Body: body}
	var refused *refusal
	switch attributes := attributeNames(header); {
	case header.Get(headerCoverSignature) != "" && signer.covers(header):
		m.Headers = pick(header, coveredNames(header))
	case header.Get(headerCoverSignature) != "":
		// Not 401: a proxy may have changed a header that only this event has.
		refused = &refusal{http.StatusPreconditionFailed, "a header listed in postern-signed-headers was changed or dropped on the way"}
	case h.cfg.Sender == "":
		refused = &refusal{http.StatusUnauthorized, "postern-signature is missing; to admit other senders, the receiver must set Sender"}
	case len(attributes) == 0:
		m, refused = fromBody(header.Get("Content-Type"), body)
	case h.cfg.TrustHeaders:
		m.Headers = pick(header, append(attributes, "content-type"))
	default:
		refused = &refusal{http.StatusUnauthorized, "the ce- headers are unsigned; use structured mode, or have the receiver set TrustHeaders"}
	}
	if refused != nil {
		return m, refused
	}
	m.Headers = append(m.Headers, pick(header, []string{"traceparent", "tracestate"})...)
	if h.cfg.Sender != "" {
		// Whatever a replay adds or strips, these two stay the same. They come last,
		// and so win.
		m.Headers = append(m.Headers,
			inbox.Header{Name: attributePrefix + "source", Value: escape(h.cfg.Sender, "")},
			inbox.Header{Name: attributePrefix + "id", Value: header.Get(headerID)})
	}
	m.Receipt = inbox.Receipt{System: "webhook"}
	return m, nil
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

// fromBody reads a structured CloudEvent, or else the "type" that Standard
// Webhooks recommends. The content type is unsigned, so it cannot make one pass
// for the other.
func fromBody(contentType string, body []byte) (inbox.Message, *refusal) {
	var envelope struct {
		SpecVersion string `json:"specversion"`
		Type        string `json:"type"`
	}
	_ = json.Unmarshal(body, &envelope) // Any other body is an event without a type.
	if envelope.SpecVersion == "" && !strings.HasPrefix(strings.ToLower(contentType), structuredType) {
		return inbox.Message{Body: body, Type: envelope.Type, ContentType: contentType}, nil
	}
	e, err := inbox.Decode(inbox.Message{Body: body, ContentType: structuredType + "+json"})
	if err != nil {
		return inbox.Message{}, &refusal{http.StatusUnprocessableEntity, err.Error()}
	}
	// As headers, the event's id and source can be replaced.
	m := inbox.Message{Body: e.Payload, ContentType: e.ContentType}
	for name, value := range e.Attributes {
		m.Headers = append(m.Headers, inbox.Header{Name: "ce_" + name, Value: value})
	}
	for name, value := range e.Headers {
		m.Headers = append(m.Headers, inbox.Header{Name: name, Value: value})
	}
	return m, nil
}
