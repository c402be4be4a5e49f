package webhook

import (
	"errors"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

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
