package inboxdb

import (
	"fmt"
	"strings"
	"time"
)

// Values go in text form where the drivers and query modes would otherwise differ.

// quoted escapes what is special between the double quotes of a composite
// value's field, or of an array's element.
var quoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func array(elements []string) string {
	var w strings.Builder
	w.WriteByte('{')
	for i, element := range elements {
		if i > 0 {
			w.WriteByte(',')
		}
		w.WriteByte('"')
		_, _ = quoted.WriteString(&w, element) // A Builder never fails.
		w.WriteByte('"')
	}
	w.WriteByte('}')
	return w.String()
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
func timestamp(t time.Time) string {
	if !plausible(t) {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.999999Z")
}

// bytea keeps a nil body apart from an empty one.
func bytea(body []byte) any {
	if body == nil {
		return nil
	}
	return body
}
