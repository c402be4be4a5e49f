package ops_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

type recordingTransport struct {
	mu     sync.Mutex
	sent   []string
	mended atomic.Bool
}

func (r *recordingTransport) Publish(_ context.Context, batch []*core.Message) []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		if strings.HasPrefix(m.ID, "bad") && !r.mended.Load() {
			outcomes[i] = core.Permanent(errors.New("refused"))
		} else {
			r.sent = append(r.sent, m.ID)
		}
	}
	return outcomes
}

func (r *recordingTransport) await(t *testing.T, n int) {
	testenv.Eventually(t, fmt.Sprint(n, " events"), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.sent) >= n
	})
}

// Each of these is tested alone elsewhere.
func TestOddSchemaLeastGrantsPgBouncerAndLibPQTogether(t *testing.T) {
	t.Parallel()
	const schema = `Od'd "é" $1 @route %s?\`
	ctx, url, quoted := t.Context(), testenv.Database(t), pgx.Identifier{schema}.Sanitize()
	_, err := migrations.Up(ctx, url, schema)
	require.NoError(t, err)
	testenv.Exec(t, url, `REVOKE ALL ON ALL FUNCTIONS IN SCHEMA `+quoted+` FROM PUBLIC`)
	as := func(accesses ...migrations.Access) string {
		role, roleURL := testenv.Role(t, url, string(accesses[0]))
		for _, access := range accesses {
			grants, err := migrations.Grants(schema, access, role)
			require.NoError(t, err)
			testenv.Exec(t, url, grants)
		}
		return testenv.ViaPgBouncer(t, roleURL)
	}
	db := testenv.Open(t, "postgres", as(migrations.Writer, migrations.Consumer)+"&binary_parameters=yes")
	relayURL, operatorURL := as(migrations.Relay), as(migrations.Operator, migrations.Reader)
	operator, to := opstest.Client(t, operatorURL, ops.Config{Schema: schema}), new(recordingTransport)
	writerFor := func(route core.Route) *core.Writer {
		w, err := core.NewWriter(core.WriterConfig{Source: "shop", Schema: schema, Routes: []core.Route{route}})
		require.NoError(t, err)
		return w
	}
	enqueue := func(w *core.Writer, events ...core.Event) error {
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		return errors.Join(w.Enqueue(ctx, tx, events...), tx.Commit())
	}
	event := func(id string) core.Event {
		return core.Event{ID: id, Type: "Placed", Tenant: "acme", AggregateType: "ORDER", AggregateID: id, Payload: []byte(`{}`), Headers: map[string]string{"h": "é"}}
	}
	repair := func(do func(context.Context, ops.Change) (ops.Result, error), f ops.Filter, want int) {
		t.Helper()
		result, err := do(ctx, ops.Change{Filter: f, Audit: opstest.Audit, Confirm: opstest.Yes, Wait: testenv.Patience})
		require.NoError(t, err)
		assert.EqualValues(t, want, result.Changed)
	}

	route := core.Route{Name: "new", Formerly: "old", Transport: to}
	old, writer := writerFor(core.Route{Name: "old"}), writerFor(route)
	require.NoError(t, enqueue(old, event("a")))
	require.ErrorIs(t, enqueue(writer, event("a")), core.ErrDuplicate)
	large := event("large")
	large.Payload = []byte(`"` + strings.Repeat("x", 10_000) + `"`)
	backlog := []core.Event{large, event("bad1"), event("bad2")}
	for i := range 9000 { // Enough for a bulk read.
		backlog = append(backlog, core.Event{ID: fmt.Sprint(i), Type: "Placed", Key: fmt.Sprint(i % 50)})
	}
	require.NoError(t, enqueue(writer, backlog...))
	relay, err := core.NewRelay(relayURL, core.RelayConfig{Schema: schema, Routes: []core.Route{route}, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	testenv.Background(t, relay.Run)
	to.await(t, 9002)
	testenv.Eventually(t, "two dead events", func() bool {
		return testenv.Value[bool](t, url, `SELECT count(*) = 2 FROM `+quoted+`.outbox_parked`)
	})
	to.mended.Store(true)
	repair(operator.Retry, ops.Filter{IDs: []string{"bad1"}}, 1)
	repair(operator.Discard, ops.Filter{IDs: []string{"bad2"}}, 1)
	repair(operator.Replay, ops.Filter{IDs: []string{"a"}}, 1)
	to.await(t, 9004)

	var mended atomic.Bool
	consumer, stop := inboxtest.Start(t, inbox.SQL(db), inbox.Config{Name: "c", Schema: schema}, func(ctx context.Context, tx *sql.Tx, e core.Event) error {
		if e.ID == "poison" && !mended.Load() {
			return core.Permanent(errors.New("refused"))
		}
		_, err := tx.ExecContext(ctx, `SELECT `+quoted+`.enqueue('new', 'new', 'Booked', '')`)
		return errors.Join(err, writer.Enqueue(ctx, tx, core.Event{Type: "Invoiced"}))
	})
	for _, id := range []string{"m", "m", "poison"} {
		_, err = consumer.Handle(ctx, inboxtest.Message(id, id))
		require.NoError(t, err)
	}
	mended.Store(true)
	repair(operator.Retry, ops.Filter{Consumer: "c", IDs: []string{"poison"}}, 1)
	to.await(t, 9008)
	repair(operator.Forget, ops.Filter{Consumer: "c", IDs: []string{"m"}}, 1)
	_, err = consumer.Handle(ctx, inboxtest.Message("m", "m"))
	require.NoError(t, err)
	assert.Zero(t, testenv.Value[int](t, url, `SELECT count(*) FROM `+quoted+`.inbox_parked`), "its follow-ups are skipped")
	stop()

	_, err = operator.Status(ctx)
	assert.NoError(t, err)
	_, err = operator.RenameConsumer(ctx, "c", "d", opstest.Audit, opstest.Yes)
	assert.NoError(t, err)
	checker, err := reconcile.New(operatorURL, reconcile.Config{Schema: schema})
	require.NoError(t, err)
	defer checker.Close()
	_, err = checker.Once(ctx)
	assert.NoError(t, err)
	repair(operator.Erase, ops.Filter{AggregateID: "large"}, 1)
	assert.Equal(t, 9008, testenv.Value[int](t, url, `SELECT count(*) FROM `+quoted+`.outbox`))
	_, err = operator.Retain(ctx, ops.Cleanup{Outbox: time.Microsecond, Inbox: time.Microsecond, Confirm: func([]string) bool { return true }})
	assert.NoError(t, err)
}
