package coretest_test

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

// The duplicate rules are compared with PostgreSQL's in package core's tests.

type spy struct{ failure string }

func (*spy) Helper()                             {}
func (s *spy) Fatalf(format string, args ...any) { s.failure = fmt.Sprintf(format, args...) }

func TestAssertionsCompareTheFieldsThatAreSet(t *testing.T) {
	t.Parallel()
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	var tx coretest.Tx
	require.NoError(t, newOutbox().Enqueue(t.Context(), &tx, core.Event{
		Type: "A", AggregateID: "1", AggregateVersion: 3, Payload: []byte("x"), OccurredAt: at,
		Headers: map[string]string{"a": "1", "b": "2"},
	}))
	for _, tt := range []struct {
		want       core.Event
		difference string
	}{
		{core.Event{}, ""},
		{core.Event{Type: "A", Key: "1", Payload: []byte("x"), Headers: map[string]string{"a": "1"}}, ""},
		{core.Event{OccurredAt: at.In(time.FixedZone("", 3600))}, ""},
		{core.Event{Type: "B"}, `Type is "A", not "B"`},
		{core.Event{Type: "A", AggregateVersion: 4}, "AggregateVersion is 3, not 4"},
		{core.Event{Payload: []byte("y")}, `Payload is "x", not "y"`},
		{core.Event{Headers: map[string]string{"c": ""}}, "Headers is"},
		{core.Event{AvailableAt: at}, "AvailableAt is"},
	} {
		var present, absent spy
		m := tx.RequireEnqueued(&present, tt.want)
		tx.RequireNotEnqueued(&absent, tt.want)
		if tt.difference == "" {
			assert.Empty(t, present.failure)
			assert.Equal(t, "quotes", m.Route)
			assert.Contains(t, absent.failure, "was enqueued")
		} else {
			assert.Contains(t, present.failure, tt.difference)
			assert.Empty(t, absent.failure)
		}
	}
}

func TestMessagesAreFixedAtEnqueue(t *testing.T) {
	t.Parallel()
	var tx coretest.Tx
	e := core.Event{Type: "A", Payload: []byte("x"), Headers: map[string]string{"a": "1"}}
	require.NoError(t, newOutbox().Enqueue(t.Context(), &tx, e))
	e.Payload[0], e.Headers["a"] = 'y', "2"
	tx.RequireEnqueued(t, core.Event{Payload: []byte("x"), Headers: map[string]string{"a": "1"}})
}

func TestRollbackForgetsAndEnds(t *testing.T) {
	t.Parallel()
	var tx coretest.Tx
	require.NoError(t, acceptQuote(t.Context(), &tx, "1"))
	require.NoError(t, tx.Rollback())
	assert.Empty(t, tx.Messages())
	require.ErrorIs(t, acceptQuote(t.Context(), &tx, "1"), sql.ErrTxDone)
}
