package core_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestEveryFieldArrives(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"", "cache_statement", "describe_exec", "exec", "simple_protocol"} {
		t.Run("PgBouncer "+mode, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.exec(`DO $$ BEGIN
				EXECUTE format('ALTER DATABASE %I SET DateStyle = ''German''', current_database());
				EXECUTE format('ALTER DATABASE %I SET TimeZone = ''Asia/Kathmandu''', current_database());
			END $$`)
			url := testenv.ViaPgBouncer(t, r.URL)
			if mode != "" {
				url += "&default_query_exec_mode=" + mode
			}
			r.route.Name, r.route.Topic = `a "route", {with} \ NULL`, "topic"
			small := core.Event{
				ID: "é1", Source: "s", Type: "T", Version: 2, Tenant: "t", AggregateType: "A", AggregateID: "7", AggregateVersion: 1 << 40,
				Key: ` "k", \ `, Payload: []byte{0, 0xff, '\\'}, ContentType: "x/y", Headers: map[string]string{"h": `"v"`},
				CorrelationID: "co", CausationID: "ca", TraceParent: "00-ab-cd-01", TraceState: "a=b",
				OccurredAt: time.Date(1969, 1, 2, 3, 4, 5, 6000, time.UTC),
			}
			large, empty := small, small
			large.ID, large.AggregateVersion, large.Payload = "2", 0, bytes.Repeat([]byte{0, 1, 2}, 1<<19)
			empty.ID, empty.AggregateVersion, empty.Payload, empty.Headers = "3", 0, []byte{}, nil
			r.refuse(core.Permanent(errRefused), "2")
			r.Enqueue([]core.Route{r.route}, small, large, empty)
			outboxtest.StartRelay(t, url, r.config())
			r.WaitStatus("3", "HELD")
			r.failWith(nil)
			r.Request("retry", "2")
			r.WaitStatus("3", "PUBLISHED")
			for i, want := range []core.Event{small, large, empty} {
				got := r.messages()[i]
				require.Equal(t, want, got.Event)
				require.Equal(t, r.route.Name+"topic", got.Route+got.Topic)
				require.Equal(t, []int{1, 2, 1}[i], got.Attempt)
			}
		})
	}
}

func TestOpenTransactionAndRollbacksBlockNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	old := r.begin("a1")
	stop := r.start()
	r.exec(`DO $$ BEGIN FOR i IN 1..1000 LOOP
		PERFORM postern.enqueue('main', 't', 'Lost', '');
		ROLLBACK;
		PERFORM postern.enqueue('main', 't', 'Kept', '');
		SET LOCAL synchronous_commit = off;
		COMMIT;
	END LOOP; END $$`)
	r.await(t, 1000)
	stop()
	r.start()
	r.add("b1")
	r.WaitStatus("b1", "PUBLISHED")
	require.NotZero(t, r.count("outbox_gap"))

	require.NoError(t, old.Commit(t.Context()))
	r.add("a2")
	require.Equal(t, []string{"b1", "a1", "a2"}, r.await(t, 1003)[1000:])
	r.awaitCount(0, "outbox_gap")
	require.Equal(t, "true", r.column("a1", "published_at > (SELECT published_at FROM postern.outbox_event WHERE id = 'b1')"))
	require.Len(t, r.messages(), 1003)
}

func TestGapOutlivesItsSessionWhenPrepared(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	name := testenv.Name("tx")
	_, err := r.begin("a1").Exec(t.Context(), "PREPARE TRANSACTION '"+name+"'")
	require.NoError(t, err)
	r.start()
	// Enough rollbacks to have suspects listed at once, and a read after that.
	r.exec(`DO $$ BEGIN FOR i IN 1..200 LOOP
		PERFORM nextval('postern.outbox_position'), postern.enqueue('main', 't', 'Kept', '');
	END LOOP; END $$`)
	r.awaitCount(200, "outbox_event WHERE status = 'PUBLISHED'")
	r.add("b1")
	r.WaitStatus("b1", "PUBLISHED")
	r.exec("COMMIT PREPARED '" + name + "'")
	r.WaitStatus("a1", "PUBLISHED")
	require.Contains(t, r.ids(), "a1")
}

func TestRollbackToASavepoint(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	tx := r.begin()
	require.Error(t, pgx.BeginFunc(t.Context(), tx, func(nested pgx.Tx) error {
		r.addIn(nested, "a0")
		return errRefused
	}))
	r.addIn(tx, "a1")
	r.add("b1")
	r.WaitStatus("b1", "PUBLISHED")
	require.NoError(t, tx.Commit(t.Context()))
	r.WaitStatus("a1", "PUBLISHED")
	r.awaitCount(0, "outbox_gap")
	require.Equal(t, []string{"b1", "a1"}, r.ids())
}

func TestRoutesFailApart(t *testing.T) {
	t.Parallel()
	r, down := newRig(t), &sink{}
	down.failWith(func(*core.Message) error { return core.Unavailable(errRefused) })
	routes := []core.Route{r.route, {Name: "down", Transport: down}}
	r.StartRelay(core.RelayConfig{Routes: routes, MaxBufferBytes: 1 << 20})
	for round := range 5 {
		ids := make([]string, 1000)
		for i := range ids {
			ids[i] = fmt.Sprint(i%10, "-", round, "-", i)
		}
		r.Enqueue(routes, named(ids...)...)
	}
	r.await(t, 5000)
	down.failWith(nil)
	down.await(t, 5000)
	r.requireOrder(t)
	down.requireOrder(t)
}

func TestOldCheckpointsAreThinnedAndStillDateEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.bulk("n", 600, "i", 1)
	// One a second for ten minutes of progress, then ten minutes of renewals.
	r.exec(`INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line, created_at)
		SELECT 'main', i, i, '2020-01-01Z', least(i, 600), 0, '2020-01-01Z'::timestamptz + (i - 1) * interval '1s'
		FROM generate_series(1, 1200) i`)
	r.start()
	r.add("a1")
	r.awaitCount(10, "outbox_checkpoint WHERE n <= 1200")
	require.Equal(t, "true", r.column("n70", "published_at = '2020-01-01 00:01:59Z'"))
}
