package inboxdb

import (
	"fmt"
	"strings"
	"time"
)

// Values go in text form where the drivers and query modes would otherwise differ.

// appendQuoted appends a composite value's field, or an array's element.
func appendQuoted(b []byte, s string) []byte {
	b = append(b, '"')
	if strings.IndexByte(s, '"') >= 0 || strings.IndexByte(s, '\\') >= 0 {
		s = quoted.Replace(s)
	}
	return append(append(b, s...), '"')
}

// quoted escapes what is special between double quotes.
var quoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func array(elements []string) string {
	b := []byte{'{'}
	for i, element := range elements {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendQuoted(b, element)
	}
	return string(append(b, '}'))
}

// plainArray is for elements that need no quotes.
func plainArray(elements []string) string { return "{" + strings.Join(elements, ",") + "}" }

func nameArrays(names []Name) (sources, ids string) {
	s, d := make([]string, len(names)), make([]string, len(names))
	for i, name := range names {
		s[i], d[i] = name.Source, name.ID
	}
	return array(s), array(d)
}

func interval(d time.Duration) string { return fmt.Sprintf("%d microseconds", d.Microseconds()) }

// plausible is false for a time that is unset, or that a producer has made absurd.
func plausible(t time.Time) bool { return t.Unix() > 0 && t.UTC().Year() <= 9999 }

// timestamp is empty unless the time is plausible.
func timestamp(t time.Time) string { return string(appendTimestamp(nil, t)) }

func appendTimestamp(b []byte, t time.Time) []byte {
	if !plausible(t) {
		return b
	}
	return t.UTC().Truncate(time.Microsecond).AppendFormat(b, time.RFC3339Nano) // Go is quickest with this layout.
}

// bytea keeps a nil body apart from an empty one.
func bytea(body []byte) any {
	if body == nil {
		return nil
	}
	return body
}
