package dashboard

import (
	"encoding/hex"
	"html/template"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/postern/postern/ops"
)

var funcs = template.FuncMap{
	"link":      link,
	"eventLink": eventLink,
	"count":     newCountCell,
	"switch":    newSwitchLink,
	"selection": describeFilter,
	"query":     func(f ops.Filter) template.URL { return template.URL(encodeFilter(f).Encode()) }, //nolint:gosec // Encode escapes.
	"number":    number,
	"capital":   capital,
	"lower":     strings.ToLower,
	"payload":   showPayload,
	"stamp":     func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"precise":   func(t time.Time) string { return t.UTC().Format(time.DateTime + ".000") },
	"ago":       func(t time.Time) string { return ops.Age(max(time.Since(t), 0)).String() + " ago" },
	"now":       time.Now,
	"list":      func(items ...string) []string { return items },
	"tone":      tone,
	"commands":  splitCommands,
}

// link makes a relative URL of a page and pairs of names and values, leaving out
// the empty values.
func link(page string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Add(pairs[i], pairs[i+1])
		}
	}
	return page + "?" + query.Encode()
}

func eventLink(e ops.Event) string {
	return "event?" + encodeFilter(filterOf(e)).Encode()
}

// filterOf selects one stored copy of an event.
func filterOf(e ops.Event) ops.Filter {
	f := ops.Filter{Kind: e.Kind, IDs: []string{e.ID}, Route: e.Route, Consumer: e.Consumer}
	if e.Kind == ops.Inbox {
		f.Source = e.Source
	}
	return f
}

func number(n int64) string { return message.NewPrinter(language.English).Sprint(n) }

func capital(s string) string {
	_, size := utf8.DecodeRuneInString(s)
	return strings.ToUpper(s[:size]) + s[size:]
}

// tones gives a colour to statuses and states.
var tones = map[string][]string{
	"good": {ops.StateOK, ops.StatusPublished, ops.StatusProcessed, ops.StatusSucceeded},
	"bad":  {ops.StateStalled, ops.StateOutage, ops.StateUnserved, ops.StateStopped, ops.StatusDead, ops.StatusMisrouted},
	"warn": {ops.StateBackfill, ops.StateBehind, ops.StateDegraded, ops.StateSilent, ops.StateBacklog, ops.StateBlocked, ops.StateLost, ops.StatePaused, ops.StatusFailed, ops.StatusHeld, ops.StatusGivenUp},
	"info": {ops.StateDraining, ops.StatusPending, ops.StatusPublishing, ops.StatusScheduled},
}

// tone takes any letter case, since a trace's steps name statuses in lower case.
func tone(word string) string {
	for colour, words := range tones {
		if slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, word) }) {
			return colour
		}
	}
	return "plain"
}

// showPayload gives the start of a payload, as text if it is text.
func showPayload(payload []byte) string {
	const mostText, mostBinary = 64 << 10, 4 << 10
	if !utf8.Valid(payload) || strings.ContainsRune(string(payload), 0) {
		if len(payload) > mostBinary {
			return hex.Dump(payload[:mostBinary]) + "… (cut short)"
		}
		return hex.Dump(payload)
	}
	if len(payload) > mostText {
		return strings.ToValidUTF8(string(payload[:mostText]), "") + "\n… (cut short)"
	}
	return string(payload)
}
