package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

// A consumer of format 1 tells the database no event's time.
func TestFormat1DoesNotRepeatWhatThisReleaseHandledAndForgot(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	current.cli(t, s.Owner, "migrate")
	s.grant(current)
	old, next := format1.start(t, s.roles), current.start(t, s.roles)
	send := func(n int) *[]inbox.Message {
		messages := make([]inbox.Message, n)
		for i := range messages {
			e := core.Event{ID: core.NewID(), Source: "bank", Type: "Changed", Version: 1, OccurredAt: time.Now()}
			for name, value := range e.Attributes {
				messages[i].Headers = append(messages[i].Headers, inbox.Header{Name: "ce_" + name, Value: value})
			}
		}
		return &messages
	}
	for _, consumer := range []string{"plain", "batched"} {
		repeats := request{Consumer: consumer, Handle: send(3)}
		next.expect("processed processed processed", repeats)
		s.await("true", `SELECT count(*) > 0 FROM postern.retention_policy WHERE owner = '`+consumer+`'`)
		require.Contains(t, format1.cli(t, s.operator, "retention", "--inbox", "1ms"), "3 inbox rows")
		old.expect("held held held", repeats)
	}
	s.await("6", `SELECT count(*) FROM postern.inbox_parked WHERE status = 'DEAD' AND last_error_code = 'forgotten'`)
	old.expect("processed", request{Consumer: "plain", Handle: send(1)})
	s.await("7", `SELECT count(*) FROM effect`)
}
