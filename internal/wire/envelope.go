package wire

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime/quotedprintable"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	structuredType = "application/cloudevents"
	// EnvelopeType is the content type of one event in structured JSON mode.
	EnvelopeType = structuredType + "+json"
	// dataEncoding is the attribute by which CloudEvents 0.3 marks encoded data.
	dataEncoding = "datacontentencoding"
)

// Structured reports whether a content type puts the attributes in the body, in
// any format, for one event or a batch.
func Structured(contentType string) bool {
	return hasPrefixFold(strings.TrimSpace(contentType), structuredType)
}

// IsEnvelope reports whether a content type is one that [ReadEnvelope] reads.
func IsEnvelope(contentType string) bool {
	if !Structured(contentType) {
		return false
	}
	media := mediaType(contentType)
	return media == EnvelopeType || media == structuredType
}

// TrimBOM drops the byte order mark that some senders put before JSON, and that
// RFC 8259 lets a reader ignore.
func TrimBOM(body []byte) []byte { return bytes.TrimPrefix(body, []byte("\ufeff")) }

// Envelope is one event in structured JSON mode.
type Envelope struct {
	// Attributes has lower-case names, and leaves out those that are null or unset.
	Attributes map[string]string
	// Data is still in its datacontentencoding, if it has one.
	Data []byte
}

// ReadEnvelope returns, also with an error, as much as it could read. The JSON
// package's errors quote the input, so they are not passed on.
func ReadEnvelope(body []byte) (Envelope, error) {
	if tooManyMembers(body) {
		return Envelope{Data: body}, errTooManyMembers
	}
	var members map[string]json.RawMessage
	// Unmarshal would replace bad UTF-8, and so make different ids the same.
	if !utf8.Valid(body) || json.Unmarshal(body, &members) != nil || members == nil {
		return Envelope{Data: body}, errors.New("the content type says structured CloudEvent, but the body is not a JSON object")
	}
	e := Envelope{Attributes: make(map[string]string, len(members))}
	var data, encoded json.RawMessage
	var err error
	for _, member := range slices.Sorted(maps.Keys(members)) {
		raw, name := members[member], strings.ToLower(member)
		switch {
		case bytes.Equal(raw, []byte("null")):
		case name == "data":
			data = raw
		case name == "data_base64":
			encoded = raw
		case (name == ID || name == Source) && (raw[0] == '{' || raw[0] == '['):
			err = fmt.Errorf("the attribute %s is not a string", name)
		default:
			if value := jsonText(raw); !isUnset(name, value) {
				e.Attributes[name] = value
			}
		}
	}
	switch {
	case encoded != nil && data != nil:
		return e, errors.New("the event has both data and data_base64")
	case encoded != nil:
		if encoded[0] != '"' || json.Unmarshal(encoded, &e.Data) != nil {
			return e, errors.New("data_base64 is not base64")
		}
	case data != nil:
		contentType := cmp.Or(e.Attributes[DataContentType], "application/json")
		e.Attributes[DataContentType], e.Data = contentType, data
		if media := mediaType(contentType); !strings.HasSuffix(media, "/json") && !strings.HasSuffix(media, "+json") {
			e.Data = []byte(jsonText(data))
		}
	}
	return e, err
}

// isUnset reports whether a value is only how some encoders write an optional
// attribute that the event lacks.
func isUnset(name, value string) bool {
	a := Lookup(name)
	return a != nil && a.InEnvelope == Optional && (value == "" || value == a.zero)
}

// decodeData undoes a datacontentencoding, which is one of RFC 2045's. Data that is
// labelled as JSON may have the encoded text as a JSON string.
func decodeData(encoding string, data []byte) (decoded []byte, err error) {
	switch strings.ToLower(strings.TrimSpace(encoding)) {
	case "", "7bit", "8bit", "binary":
		return data, nil
	case "base64":
		decoded, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(jsonText(data), "=\r\n"))
	case "quoted-printable":
		decoded, err = io.ReadAll(quotedprintable.NewReader(strings.NewReader(jsonText(data))))
	default:
		return data, errors.New("the " + dataEncoding + " is not one that RFC 2045 defines")
	}
	if err != nil {
		return data, errors.New("the data is not encoded as its " + dataEncoding + " says")
	}
	return decoded, nil
}

// jsonText returns a JSON string's value, and anything else as it is written.
func jsonText(raw []byte) string {
	var s *string
	if json.Unmarshal(raw, &s) != nil || s == nil {
		return string(raw)
	}
	return *s
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}
