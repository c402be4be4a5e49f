package debezium_test

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// readSlot stands in for a connector that flushes only when the test says.
func (f *fixture) readSlot(slot string) (flush func()) {
	conn, err := pgconn.Connect(f.t.Context(), f.URL+"&replication=database")
	require.NoError(f.t, err)
	f.t.Cleanup(func() { conn.Close(context.WithoutCancel(f.t.Context())) })
	send := func(message pgproto3.FrontendMessage) {
		conn.Frontend().Send(message)
		require.NoError(f.t, conn.Frontend().Flush())
	}
	send(&pgproto3.Query{String: "START_REPLICATION SLOT " + slot + " LOGICAL 0/0 (proto_version '1', publication_names '" + slot + "')"})
	testenv.Eventually(f.t, "the slot to be read", func() bool { return f.handover().Health == "ok" })
	return func() {
		lsn := testenv.Value[uint64](f.t, f.URL, `SELECT (pg_logical_emit_message(true, 'test', '') - '0/0')::bigint`)
		status := []byte{'r'}
		for _, field := range []uint64{lsn, lsn, lsn, 0} { // written, flushed, applied, the time
			status = binary.BigEndian.AppendUint64(status, field)
		}
		send(&pgproto3.CopyData{Data: append(status, 0)})
	}
}

// Connect flushes once a minute by default, which must not limit a route to one
// batch a minute.
func TestOneFlushConfirmsTheBacklog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartPostgres(t, "fsync = off"))
	_, h := f.handOver()
	flush := f.readSlot(h.Slot)
	publish := func(ctx context.Context, ids ...string) error {
		var batch []*core.Message
		for _, position := range testenv.Value[[]int64](t, f.URL, `SELECT array_agg(position) FROM postern.outbox WHERE id = ANY($1)`, ids) {
			batch = append(batch, &core.Message{Route: routeName, Position: position})
		}
		return errors.Join(f.routes[0].Transport.Publish(ctx, batch)...)
	}
	first := f.enqueue("a")
	open, err := f.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer open.Rollback(t.Context())
	var late string
	require.NoError(t, open.QueryRow(t.Context(), `SELECT postern.enqueue($1, 'topic', 'Late', '')`, routeName).Scan(&late))
	backlog := []string{f.enqueue("b"), f.enqueue("c")}

	outcome, ctx := make(chan error, 1), f.patient()
	go func() { outcome <- publish(ctx, first) }()
	testenv.Eventually(t, "the first confirmation", func() bool { flush(); return len(outcome) > 0 })
	require.NoError(t, <-outcome)
	require.NoError(t, open.Commit(t.Context()))

	require.NoError(t, publish(f.patient(), backlog...))
	brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	require.Error(t, publish(brief, late), "a commit after the flush is not confirmed, though later positions are")
}

func TestNewEventOfAnotherTenantDelaysNoConfirmedOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartPostgres(t, "fsync = off"))
	_, h := f.handOver()
	flush := f.readSlot(h.Slot)
	f.routes[0].Limit = core.Limit{Concurrency: 1, Rate: 500} // Several calls, one by one.
	f.relay()
	confirm := func(id string) {
		testenv.Eventually(t, "a confirmation", func() bool {
			flush()
			return testenv.Value[bool](t, f.URL, `SELECT status = 'PUBLISHED' FROM postern.outbox_event WHERE id = $1`, id)
		})
	}
	confirm(f.enqueue("a"))

	backlog := f.Enqueue(f.routes, slices.Repeat([]core.Event{{Type: "Tested", Tenant: "busy", Unordered: true}}, 3000)...)
	confirm(backlog[0])
	f.Enqueue(f.routes, core.Event{Type: "Tested", Tenant: "quiet", Key: "b"})
	f.WaitStatus(backlog[2900], "PUBLISHED")
}
