package wire

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Protocol is a way of sending attributes as headers.
type Protocol int

// Watermill's metadata is named as Kafka's headers are.
const (
	Kafka Protocol = iota
	HTTP
	AMQP
	protocols
)

// Prefix precedes an extension attribute's name in an event's Headers, whichever
// protocol it came by.
const Prefix = "ce_"

// prefixes are each protocol's, then an older one of AMQP that is only read.
var prefixes = [...]string{Kafka: Prefix, HTTP: "ce-", AMQP: "cloudEvents_", protocols: "cloudEvents:"}

// Headers that are not attributes.
const (
	// ContentType holds the attribute datacontenttype, or says that the body is an envelope.
	ContentType = "content-type"
	// WatermillUUID is where Watermill's Kafka and AMQP subscribers look for the id.
	WatermillUUID = "_watermill_message_uuid"
	// OwnUUID is the entry of a stored event's Headers that has its Watermill UUID,
	// if that is not its id.
	OwnUUID = "_postern_watermill_uuid"
)

// UUIDOf returns the Watermill UUID of the event with this id and these Headers.
func UUIDOf(id string, headers map[string]string) string { return cmp.Or(headers[OwnUUID], id) }

// reserved are the headers, other than attributes, that some transport sets.
var reserved = [...]string{ContentType, WatermillUUID, "webhook-id", "webhook-timestamp", "webhook-signature"}

// Prefix returns what precedes an attribute's name.
func (p Protocol) Prefix() string { return prefixes[p] }

// HasPrefix reports whether a header has the protocol's prefix, in any letter case.
func (p Protocol) HasPrefix(header string) bool { return hasPrefixFold(header, prefixes[p]) }

// Rename returns the name that an entry of an event's Headers is sent under.
func (p Protocol) Rename(header string) string {
	if name, ok := AttributeName(header); ok && validName(name) {
		return prefixes[p] + name
	}
	return header
}

// AttributeName returns the lower-case name of the attribute that a header holds,
// under any protocol's prefix.
func AttributeName(header string) (name string, ok bool) {
	name, _, ok = cutPrefix(header)
	return name, ok
}

func cutPrefix(header string) (name string, p Protocol, ok bool) {
	for p, prefix := range &prefixes {
		if strings.HasPrefix(header, prefix) || hasPrefixFold(header, prefix) {
			return strings.ToLower(header[len(prefix):]), Protocol(p), true
		}
	}
	return "", 0, false
}

// HeaderPattern returns a regular expression, for SQL, that matches the lower-case
// names of the headers that hold an attribute.
func HeaderPattern(name string) string {
	return "^(" + strings.ToLower(strings.Join(prefixes[:], "|")) + ")" + name + "$"
}

// Reserved reports whether some transport sets a header itself.
func Reserved(header string) bool {
	if name, ok := AttributeName(header); ok {
		return Lookup(name) != nil
	}
	a := Lookup(strings.ToLower(header))
	return a != nil && a.Unprefixed || slices.ContainsFunc(reserved[:], func(name string) bool { return strings.EqualFold(header, name) })
}

// ReadHeader reads a header that has arrived as an attribute.
func ReadHeader(header, value string) (name, decoded string, ok bool) {
	name, p, ok := cutPrefix(header)
	if p != HTTP {
		return name, value, ok
	}
	return name, Unescape(name, value), true
}

// Escape percent-encodes what the HTTP binding asks for, and the characters in
// extra. The escapers of net/url encode more, such as the ":" of a time, which
// receivers that do not decode would then misread.
func Escape(value, extra string) string {
	needed := func(r rune) bool {
		return r <= ' ' || r > '~' || r == '"' || r == '%' || strings.ContainsRune(extra, r)
	}
	if !strings.ContainsFunc(value, needed) {
		return value
	}
	var escaped []byte
	for _, b := range []byte(value) {
		if needed(rune(b)) {
			escaped = fmt.Appendf(escaped, "%%%02X", b)
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

// Unescape reads the value of an attribute that came by HTTP. Some senders do not
// encode, so a stray % stands for itself.
func Unescape(name, value string) string {
	value = unquote(value)
	// Stored rows are known by their decoded id and source, even where those are not UTF-8.
	if decoded, err := url.PathUnescape(value); err == nil && (name == ID || name == Source || utf8.ValidString(decoded)) {
		return decoded
	}
	return value
}

// unquote undoes the double quotes that HTTP allows around a value, and that
// Kafka Connect's JSON converter puts there.
func unquote(s string) string {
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
