package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

// reservedHeaders steer the connection or carry the signatures.
var reservedHeaders = []string{
	"connection", "content-length", "content-type", "expect", "host", "keep-alive", "proxy-authorization",
	"proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
	headerID, headerTimestamp, headerSignature, headerCovered, headerCoverSignature,
}

func (t *target) request(ctx context.Context, m *core.Message) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "", bytes.NewReader(m.Payload))
	if err != nil {
		return nil, err
	}
	address := *t.url
	req.URL = &address
	var covered []string
	if req.Header, covered, err = t.eventHeader(m); err != nil {
		return nil, err
	}
	maps.Copy(req.Header, t.header.Clone())
	if len(t.secrets) > 0 {
		if err := t.secrets.sign(req.Header, m.ID, time.Now(), m.Payload, covered); err != nil {
			return nil, err
		}
	}
	// This key, with no value, is not sent. It lets net/http try a fresh
	// connection when the server has just closed an idle one.
	if _, ok := req.Header["Idempotency-Key"]; !ok {
		req.Header["Idempotency-Key"] = nil
	}
	return req, nil
}

// eventHeader returns the headers that describe m, and the names of those that
// must arrive unchanged.
func (t *target) eventHeader(m *core.Message) (header http.Header, covered []string, err error) {
	if err := checkMessage(m); err != nil {
		return nil, nil, err
	}
	header, covered = make(http.Header, len(m.Headers)+28), make([]string, 0, len(m.Headers)+16)
	for name, value := range m.Headers {
		if name == wire.OwnUUID { // Proxies drop such a name, which would break the signature.
			continue
		}
		if name = wire.HTTP.Rename(name); isAttribute(name) {
			if header.Values(name) != nil { // under another prefix
				continue
			}
			value = wire.Escape(value, "")
		}
		if t.header.Values(name) == nil {
			header.Add(name, value)
			covered = append(covered, name)
		}
	}
	for a, value := range wire.Encode((*wire.Event)(&m.Event), m.CreatedAt) {
		header.Set(a.Header(wire.HTTP), wire.Escape(value, ""))
		covered = append(covered, a.Header(wire.HTTP))
		// Proxies rewrite the plain trace headers, so they are not covered.
		if a.Unprefixed && httpguts.ValidHeaderFieldValue(value) {
			header.Set(a.Name, value)
		}
	}
	header.Set("Content-Type", m.ContentType)
	return header, append(covered, wire.ContentType), nil
}

// checkMessage refuses a message that no HTTP request can carry.
func checkMessage(m *core.Message) error {
	for name, value := range m.Headers {
		if isAttribute(wire.HTTP.Rename(name)) {
			value = "" // It is sent percent-encoded.
		}
		if err := checkHeader(name, value); err != nil {
			return err
		}
	}
	if !httpguts.ValidHeaderFieldValue(m.ContentType) {
		return errors.New("the content type holds a control character")
	}
	return nil
}

func checkHeader(name, value string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return fmt.Errorf("%q is not a valid HTTP header name", name)
	case slices.Contains(reservedHeaders, strings.ToLower(name)):
		return fmt.Errorf("header %q is the transport's to set", name)
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("the value of header %q holds a control character", name)
	}
	return nil
}

func isAttribute(name string) bool {
	return wire.HTTP.HasPrefix(name) && len(name) > len(wire.HTTP.Prefix())
}
