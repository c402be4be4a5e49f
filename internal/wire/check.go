package wire

import (
	"errors"
	"fmt"
	"mime"
	"net/url"
	"strings"
)

// These checks refuse what the CloudEvents SDK for Go does, and no more: a source
// is a key that consumers deduplicate on, so it cannot be changed lightly. The SQL
// function cloudevent_problem has the same rules.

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

// CheckContentType refuses what is not a media type.
func CheckContentType(contentType string) error {
	if contentType == "application/json" {
		return nil
	}
	if _, _, err := mime.ParseMediaType(contentType); err != nil {
		return errors.New(`ContentType is not a media type, such as "text/plain; charset=utf-8"`)
	}
	return nil
}

// CheckExtensions looks at those of an event's Headers that are attributes.
func CheckExtensions(headers map[string]string) error {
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
