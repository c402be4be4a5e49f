// Package wire holds the rules of CloudEvents that the writer, the transports,
// the inbox and the reports must agree on.
package wire

import (
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// Prefix precedes an extension attribute's name in an event's Headers,
	// whichever protocol it came by. It is also Kafka's.
	Prefix = "ce_"
	// HTTPPrefix marks the only headers whose values are percent-encoded.
	HTTPPrefix = "ce-"
)

var prefixes = [...]string{Prefix, HTTPPrefix, "cloudevents_", "cloudevents:"}

// Attribute returns the lower-case name of the attribute that a header holds,
// under any protocol's prefix.
func Attribute(header string) (name string, ok bool) {
	for _, prefix := range prefixes {
		if hasPrefixFold(header, prefix) {
			return strings.ToLower(header[len(prefix):]), true
		}
	}
	return "", false
}

// Rename returns the name that an entry of an event's Headers is sent under, by a
// protocol that gives attributes this prefix.
func Rename(header, prefix string) string {
	if name, ok := Attribute(header); ok && validName(name) {
		return prefix + name
	}
	return header
}

// ReadHeader reads a header that has arrived as an attribute.
func ReadHeader(header, value string) (name, decoded string, ok bool) {
	if name, ok = Attribute(header); !ok || !hasPrefixFold(header, HTTPPrefix) {
		return name, value, ok
	}
	value = Unquote(value)
	// Some senders do not encode, so a stray % stands for itself. Stored rows are
	// known by their decoded id and source, even where those are not UTF-8.
	if decoded, err := url.PathUnescape(value); err == nil && (name == "id" || name == "source" || utf8.ValidString(decoded)) {
		value = decoded
	}
	return name, value, true
}

// Unquote undoes the double quotes that HTTP allows around a value, and that
// Kafka Connect's JSON converter puts there.
func Unquote(s string) string {
	if strings.HasPrefix(s, `"`) {
		if inner, err := strconv.Unquote(s); err == nil {
			return inner
		}
	}
	return s
}

func validName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
