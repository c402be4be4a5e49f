package reconcile_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestDebeziumSlotIsWatched(t *testing.T) {
	t.Parallel()
	url := outboxtest.At(t, testenv.StartPostgres(t, "fsync = off", "max_slot_wal_keep_size = 1MB").URL).URL
	expect := func(cfg reconcile.Config, want string) {
		t.Helper()
		r := open(t, url, cfg)
		testenv.Eventually(t, "the findings to be "+want, func() bool {
			report, err := r.Once(t.Context())
			require.NoError(t, err)
			var got string
			for _, f := range report.Findings {
				got += fmt.Sprintf("%s%s%s", f.Check, f.Samples, f.Summary)
			}
			return got == want
		})
	}
	const slot = `debezium_slot[s]the Debezium slot of the route "quotes"`
	testenv.Exec(t, url, `CREATE PUBLICATION s; INSERT INTO postern.outbox_cdc VALUES ('quotes', 's', 'starting', 990000)`)
	testenv.Exec(t, url, `SELECT pg_create_logical_replication_slot('s', 'pgoutput')`)
	expect(reconcile.Config{}, slot+" holds WAL, but its hand-over is not finished")

	testenv.Exec(t, url, `UPDATE postern.outbox_cdc SET state = 'active'`)
	expect(reconcile.Config{}, slot+" is inactive: no connector delivers its events, and it holds WAL")

	// A reader that confirms nothing, like a connector that cannot reach Kafka.
	stuck, err := pgconn.Connect(t.Context(), url+"&replication=database")
	require.NoError(t, err)
	defer stuck.Close(context.WithoutCancel(t.Context()))
	stuck.Frontend().SendQuery(&pgproto3.Query{String: `START_REPLICATION SLOT s LOGICAL 0/0 (proto_version '1', publication_names 's')`})
	require.NoError(t, stuck.Frontend().Flush())
	expect(reconcile.Config{}, "")
	expect(reconcile.Config{MaxSlotLagBytes: 100}, slot+" is lagging by more than 100 bytes of WAL")

	for range 3 {
		testenv.Exec(t, url, `SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()`)
		testenv.Exec(t, url, `CHECKPOINT`)
	}
	expect(reconcile.Config{}, slot+" is lost, so the relay delivers the route itself")
}
