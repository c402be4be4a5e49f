package inbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

const structuredType = "application/cloudevents"

// readStructured reads a CloudEvent whose attributes are in the body. The JSON
// package's errors quote the input, so they are not passed on.
func (d *decoder) readStructured(contentType string, body []byte) error {
	if media := mediaType(contentType); media != structuredType+"+json" && media != structuredType {
		return errors.New("of the structured CloudEvents formats, only a single event in JSON is supported")
	}
	var members map[string]json.RawMessage
	// Unmarshal would replace bad UTF-8, and so make different ids the same.
	if !utf8.Valid(body) || json.Unmarshal(body, &members) != nil || members == nil {
		return errors.New("the content type says structured CloudEvent, but the body is not a JSON object")
	}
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
		case (name == "id" || name == "source") && (raw[0] == '{' || raw[0] == '['):
			err = fmt.Errorf("the attribute %s is not a string", name)
		default:
			if value := jsonText(raw); !d.set(name, value) {
				d.keep("ce_"+name, value)
			}
		}
	}
	e := &d.event
	e.Payload = nil
	switch {
	case encoded != nil && data != nil:
		return errors.New("the event has both data and data_base64")
	case encoded != nil:
		if encoded[0] != '"' || json.Unmarshal(encoded, &e.Payload) != nil {
			return errors.New("data_base64 is not base64")
		}
	case data != nil:
		e.ContentType = cmp.Or(e.ContentType, "application/json")
		if media := mediaType(e.ContentType); strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json") {
			e.Payload = data
		} else {
			e.Payload = []byte(jsonText(data))
		}
	}
	return err
}

// jsonText returns a JSON string's value, and any other JSON as it is written.
func jsonText(raw json.RawMessage) string {
	var s string
	if json.Unmarshal(raw, &s) != nil {
		return string(raw)
	}
	return s
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}
