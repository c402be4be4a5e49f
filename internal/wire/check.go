package wire

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"strings"
	"time"
)

// Check refuses an event for a topic that its receivers would refuse, or would read
// otherwise than it is stored. Of the first it refuses what the CloudEvents SDK for
// Go does, and no more: consumers deduplicate on a source, so one cannot be changed
// lightly. The SQL function enqueue has the same rules.
func Check(topic string, e *Event) error {
	if strings.TrimSpace(e.ID) == "" {
		return errors.New("ID is blank")
	}
	err := cmp.Or(CheckSource(e.Source), checkContentType(e.ContentType), checkTombstone(e), checkExtensions(e.Headers))
	if err == nil && IsEnvelope(e.ContentType) {
		sent := *e
		sent.ID, sent.AggregateVersion = original(topic, e.ID, e.AggregateVersion, e.Headers)
		err = checkEnvelope(&sent)
	}
	return err
}

// FillFromEnvelope gives an event in structured mode those fields of its envelope
// that it leaves unset. What cannot be read is left for [Check] to report.
func FillFromEnvelope(e Event) Event {
	envelope, _ := ReadEnvelope(e.Payload)
	own := values(&e)
	for name, value := range envelope.Attributes {
		if a := Lookup(name); a != nil && a.InEnvelope != 0 && own[name] == "" && (name != PartitionKey || !e.Unordered) {
			_ = a.set(&e, value)
		}
	}
	return e
}

func checkEnvelope(e *Event) error {
	envelope, err := ReadEnvelope(e.Payload)
	if err != nil {
		return err
	}
	own := values(e)
	for _, a := range Attributes {
		switch value := envelope.Attributes[a.Name]; {
		case a.InEnvelope == 0, value == "" && a.InEnvelope == Optional, value != "" && a.Name == SpecVersion, value == own[a.Name]:
		default:
			return fmt.Errorf("receivers read a payload of type %s as the event itself, but its %s is missing or is not the event's; "+
				"to carry it as data, use application/json", EnvelopeType, a.Name)
		}
	}
	return nil
}

func values(e *Event) map[string]string {
	byName := make(map[string]string, len(Attributes))
	for a, value := range Encode(e, time.Time{}) {
		byName[a.Name] = value
	}
	return byName
}

// CheckSource refuses a source that is not a URI-reference.
func CheckSource(source string) error {
	// A plain name needs no parser.
	if !strings.HasPrefix(source, "//") && !strings.ContainsFunc(source, func(r rune) bool {
		return r == ':' || r == '%' || r == '#' || r < ' ' || r == 0x7f
	}) {
		return nil
	}
	if u, err := url.Parse(source); err != nil || u.String() == "" {
		return errors.New(`Source is not a URI-reference, which CloudEvents requires; use a name or a URL, such as "billing" or "//10.0.0.5:8080"`)
	}
	return nil
}

func checkContentType(contentType string) error {
	if contentType == "application/json" {
		return nil
	}
	if _, _, err := mime.ParseMediaType(contentType); err != nil {
		return errors.New(`ContentType is not a media type, such as "text/plain; charset=utf-8"`)
	}
	return nil
}

// checkExtensions looks at those of an event's Headers that are attributes.
func checkExtensions(headers map[string]string) error {
	var seen map[string]string
	for header, value := range headers {
		name, ok := AttributeName(header)
		if !ok {
			continue
		}
		if other, twice := seen[name]; twice && other != value {
			return fmt.Errorf("Headers gives the CloudEvents attribute %q two values", name)
		}
		if !validName(name) {
			return fmt.Errorf("Headers[%q] is a CloudEvents attribute, whose name may hold only letters and digits", header)
		}
		if schema := strings.TrimSpace(value); name == "dataschema" && schema != "" {
			if u, err := url.Parse(schema); err != nil || !u.IsAbs() {
				return fmt.Errorf("Headers[%q] is not an absolute URI", header)
			}
		}
		if seen == nil {
			seen = map[string]string{}
		}
		seen[name] = value
	}
	return nil
}
