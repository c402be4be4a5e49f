package coretest

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/postern/postern/core"
)

// TB is the part of testing.TB that the assertions use.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Messages are those that were enqueued, in order.
type Messages []core.Message

// RequireEnqueued is [Messages.RequireEnqueued] on the transaction's messages.
func (tx *Tx) RequireEnqueued(t TB, want core.Event) core.Message {
	t.Helper()
	return Messages(tx.Messages()).RequireEnqueued(t, want)
}

// RequireNotEnqueued is [Messages.RequireNotEnqueued] on the transaction's messages.
func (tx *Tx) RequireNotEnqueued(t TB, unwanted core.Event) {
	t.Helper()
	Messages(tx.Messages()).RequireNotEnqueued(t, unwanted)
}

// RequireEnqueued returns the first message that has every field set in want,
// and fails the test if there is none. The message may have more headers than
// want.
func (messages Messages) RequireEnqueued(t TB, want core.Event) core.Message {
	t.Helper()
	var report strings.Builder
	for _, m := range messages {
		diffs := differences(want, m.Event)
		if len(diffs) == 0 {
			return m
		}
		fmt.Fprintf(&report, "\n  %s on route %q: %s", describe(m.Event), m.Route, strings.Join(diffs, "; "))
	}
	t.Fatalf("coretest: none of the %d enqueued messages matches%s", len(messages), report.String())
	return core.Message{}
}

// RequireNotEnqueued fails the test if a message has every field set in
// unwanted. The zero Event matches any message.
func (messages Messages) RequireNotEnqueued(t TB, unwanted core.Event) {
	t.Helper()
	for _, m := range messages {
		if len(differences(unwanted, m.Event)) == 0 {
			t.Fatalf("coretest: %s was enqueued on route %q", describe(m.Event), m.Route)
			return
		}
	}
}

// differences lists the fields set in want that got does not share.
func differences(want, got core.Event) []string {
	var diffs []string
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() {
			continue
		}
		actual := reflect.ValueOf(got).FieldByIndex(field.Index).Interface()
		same, verb := true, "%#v"
		switch wanted := value.Interface().(type) {
		case []byte:
			same, verb = bytes.Equal(wanted, got.Payload), "%.200q"
		case time.Time:
			same, verb = wanted.Equal(actual.(time.Time)), "%v"
		case map[string]string:
			for name, value := range wanted {
				v, ok := got.Headers[name]
				same, verb = same && ok && v == value, "%q"
			}
		default:
			same = wanted == actual
		}
		if !same {
			diffs = append(diffs, fmt.Sprintf("%s is "+verb+", not "+verb, field.Name, actual, value.Interface()))
		}
	}
	return diffs
}

func describe(e core.Event) string {
	if e.AggregateID == "" {
		return fmt.Sprintf("%s (id %s)", e.Type, e.ID)
	}
	return fmt.Sprintf("%s for %s/%s (id %s)", e.Type, e.AggregateType, e.AggregateID, e.ID)
}
