package main

import (
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestFormat1SendsNoCancelledTimer(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	old := format1.start(t, s.roles)
	timers := put("main", "a1", "b1", "c1", "d1", "e1", "f1")
	for i := range timers.Enqueue {
		timers.Enqueue[i].AvailableAt = time.Now().Add(time.Hour)
	}
	old.expect("stored", timers)
	s.fail("kill", "b1")
	old.expect("", serve("main"))
	s.await("6", `SELECT count(*) FROM postern.outbox_parked`)
	s.repair(format1, "retry --id a1 --id b1")
	s.awaitOutbox("main", "b1=DEAD c1=SCHEDULED d1=SCHEDULED e1=SCHEDULED f1=SCHEDULED")

	// Every role keeps the grants of format 1.
	current.cli(t, s.Owner, "migrate")
	writer := func(call string) bool { return testenv.Value[bool](t, s.Writer, "SELECT postern."+call) }
	require.False(t, writer("cancel('a1')"), "it was sent before there were claims")
	require.False(t, writer("cancel('b1')"))
	require.True(t, writer("cancel('c1')"))

	open, err := testenv.Open(t, "pgx", s.Writer).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer open.Rollback()
	_, err = open.ExecContext(t.Context(), "SELECT postern.cancel('d1')")
	require.NoError(t, err)
	s.exec(`UPDATE postern.outbox_parked SET next_attempt_at = now() WHERE partition_key IN ('acme:c', 'acme:d')`)
	require.True(t, writer("reschedule('e1', now())"))
	s.awaitEffects("main", "a1 e1")
	require.False(t, writer("cancel('e1')"))
	require.NoError(t, open.Commit())

	// One that it has not seen is due when it comes back.
	old.expect("", serve())
	unseen := put("main", "g1")
	unseen.Enqueue[0].AvailableAt = time.Now().Add(time.Hour)
	old.expect("stored", unseen)
	require.True(t, writer("reschedule('g1', now()) AND postern.cancel('g1') AND postern.reschedule('f1', now())"))
	old.expect("", serve("main"))
	s.awaitOutbox("main", "b1=DEAD c1=CANCELLED d1=CANCELLED g1=CANCELLED")
	s.await("1", `SELECT count(*) FROM postern.outbox_parked`)
	s.awaitEffects("main", "a1 e1 f1")

	// A rename takes a replay along, and forgets how the event had ended.
	old.expect("", serve())
	s.await("0", `SELECT count(holder) FROM postern.outbox_route`)
	s.exec(`DELETE FROM postern.relay_instance`)
	current.cli(t, s.Owner, "replay", "--id", "a1", "--reason", "test", "--yes")
	current.cli(t, s.Owner, "route", "rename", "main", "new", "--reason", "test", "--yes")
	require.False(t, writer("cancel('a1')"))
}
