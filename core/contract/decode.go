package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postern/postern/internal/text"
)

// checkContentType refuses a label that JSON would belie. The empty one means JSON.
func checkContentType(contentType string) error {
	media, _, _ := mime.ParseMediaType(contentType) // Empty if malformed.
	if contentType == "" || media == "application/json" || media == "text/json" || strings.HasSuffix(media, "+json") {
		return nil
	}
	return fmt.Errorf("the content type is %q, but a contract's payload is JSON; use a plain core.Event for another format",
		text.Storable(contentType, 64))
}

// document returns the JSON text of a payload. It refuses what encoding/json
// would quietly turn into a zero struct or replacement characters.
func document(payload []byte) ([]byte, error) {
	payload = bytes.TrimPrefix(payload, []byte("\ufeff"))
	switch trimmed := bytes.TrimSpace(payload); {
	case len(trimmed) == 0 || string(trimmed) == "null":
		return nil, errors.New("the payload is empty or null")
	case !utf8.Valid(payload):
		return nil, errors.New("the payload is not valid UTF-8")
	}
	return payload, nil
}

func (t Type[P]) decode(payload []byte) (P, error) {
	var p P
	payload, err := document(payload)
	if err == nil {
		payload, err = t.names.resolve(payload, t.schema)
	}
	if err != nil {
		return p, err
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return p, withoutValues(err)
	}
	return p, nil
}

// withoutValues rewords a decoding error, which is stored and logged, since the
// decoders' own words quote the payload.
func withoutValues(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the payload is not JSON, at byte %d", syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Errorf("the payload does not fit a %s", mismatch.Type)
		}
		return fmt.Errorf("the payload's field %q does not fit a %s", mismatch.Field, mismatch.Type)
	}
	if _, ok := errors.AsType[*time.ParseError](err); ok {
		return errors.New("a time in the payload is not in RFC 3339 form")
	}
	return fmt.Errorf("the payload does not decode (%T)", err)
}
