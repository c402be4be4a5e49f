package workflow_test

import (
	"context"
	"database/sql"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
)

func (r *rig) count() (commands, messages int) {
	require.NoError(r.t, r.Pool.QueryRow(r.t.Context(),
		"SELECT (SELECT count(*) FROM postern.workflow_command), (SELECT count(*) FROM postern.outbox)").Scan(&commands, &messages))
	return commands, messages
}

func TestRepeatSubmitsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	handling := func(source, id string) context.Context {
		return core.CausedBy(t.Context(), core.Event{Source: source, ID: id, OccurredAt: time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)})
	}
	first, long := handling("a", "1"), strings.Repeat("\x00\xff", 5000)
	bouncer := testenv.ViaPgBouncer(t, r.URL) + "&default_query_exec_mode="
	drivers := [][2]string{{"pgx", r.URL}, {"postgres", r.URL}, {"pgx", bouncer + "exec"}, {"pgx", bouncer + "simple_protocol"}}
	for _, driver := range drivers {
		db, err := sql.Open(driver[0], driver[1])
		require.NoError(t, err)
		defer db.Close()
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		key := testenv.Name("key")
		is := func(want bool) func(bool, error) {
			return func(submitted bool, err error) {
				t.Helper()
				require.NoError(t, err)
				assert.Equal(t, want, submitted)
			}
		}
		is(true)(r.writer.Start(first, tx, workflow.Start{Process: "p", BusinessKey: key}))
		is(false)(r.writer.Start(handling("a", "2"), tx, workflow.Start{Process: "p", BusinessKey: key}))
		is(true)(r.writer.Start(first, tx, workflow.Start{Process: "q", BusinessKey: key}))
		is(true)(r.writer.Start(first, tx, workflow.Start{Tenant: "t", Process: "p", BusinessKey: key}))

		paid := workflow.Message{Name: "paid", BusinessKey: key}
		for _, want := range []bool{true, false} {
			is(want)(r.writer.Correlate(first, tx, paid))
			is(want)(r.writer.Correlate(handling("a", "2"), tx, paid))
			is(want)(r.writer.Correlate(handling("b", "1"), tx, paid))
			is(want)(r.writer.Correlate(handling("a", long), tx, paid))
			is(want)(r.writer.Correlate(first, tx, workflow.Message{Name: "sent", BusinessKey: key}))
			is(want)(r.writer.Correlate(t.Context(), tx, workflow.Message{Name: "paid", BusinessKey: key, Key: "1"}))
		}
		require.NoError(t, tx.Commit())
	}
	commands, messages := r.count()
	assert.Equal(t, 9*len(drivers), commands)
	assert.Equal(t, commands, messages)
}

func TestRepeatNewerThanTheSnapshotLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	require.NoError(t, pgx.BeginTxFunc(t.Context(), r.Pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		submitted, err := r.writer.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: r.process, BusinessKey: "other"})
		require.NoError(t, err)
		assert.True(t, submitted)
		r.start(workflow.Start{})
		submitted, err = r.writer.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: r.process, BusinessKey: r.process})
		assert.False(t, submitted)
		return err
	}))
	commands, _ := r.count()
	assert.Equal(t, 2, commands)
}

func TestCommandFollowsItsSourceEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	source := core.Event{Source: "quotes", ID: "event-1", CorrelationID: "chain", OccurredAt: time.Unix(1_700_000_000, 0)}
	r.submit(func(ctx context.Context, tx core.Tx) (bool, error) {
		return r.writer.Start(core.CausedBy(ctx, source), tx, workflow.Start{
			Tenant: "acme", Process: "p", BusinessKey: "k", Variables: workflow.Variables{"n": workflow.Int(1)},
		})
	})
	assert.Equal(t, "acme START_PROCESS k event-1 chain PENDING 0 1 acme:k event-1 chain t", testenv.Value[string](t, r.URL, `
		SELECT concat_ws(' ', c.tenant_id, command_type, business_key, source_event_id, c.correlation_id, status, attempt_count,
			c.payload #> '{variables,n,value}', partition_key, causation_id, o.correlation_id, occurred_at = to_timestamp(1700000000))
		FROM postern.workflow_command c JOIN postern.outbox o USING (route, id)`))
}

func TestRefusedOrRolledBackCommandLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	with := func(v workflow.Value) workflow.Message {
		return workflow.Message{Name: "m", BusinessKey: "k", Key: "1", Variables: workflow.Variables{"v": v}}
	}
	require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
		for want, m := range map[string]workflow.Message{
			"Name is empty":            {BusinessKey: "k", Key: "1"},
			"BusinessKey is empty":     {Name: "m", Key: "1"},
			"BusinessKey is 256 bytes": {Name: "m", BusinessKey: strings.Repeat("k", 256), Key: "1"},
			"Tenant holds a NUL":       {Tenant: "\x00", Name: "m", BusinessKey: "k", Key: "1"},
			"Key is required":          {Name: "m", BusinessKey: "k"},
			"MaxWait is -1s":           {Name: "m", BusinessKey: "k", Key: "1", MaxWait: -time.Second},
			"has no type":              with(workflow.Value{}),
			"it is 4002 characters":    with(workflow.String(strings.Repeat("😀", 2001))),
			"it holds a NUL":           with(workflow.String("\x00")),
			"not valid UTF-8":          with(workflow.String("\xff")),
			"not valid JSON":           with(workflow.JSON([]byte("{"))),
			"its class is empty":       with(workflow.Object("", []byte("{}"))),
			"NaN":                      with(workflow.Float(math.NaN())),
			"year":                     with(workflow.Time(time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC))),
			"Payload is":               with(workflow.Bytes(make([]byte, 7<<20))),
		} {
			submitted, err := r.writer.Correlate(t.Context(), core.Pgx(tx), m)
			assert.False(t, submitted)
			assert.ErrorIs(t, err, core.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		savepoint, err := tx.Begin(t.Context())
		require.NoError(t, err)
		_, err = r.writer.Correlate(t.Context(), core.Pgx(savepoint), with(workflow.Null()))
		require.NoError(t, err)
		return savepoint.Rollback(t.Context())
	}))
	commands, messages := r.count()
	assert.Zero(t, commands+messages)
}

func TestSubmitToAFakeTransaction(t *testing.T) {
	t.Parallel()
	writer, err := workflow.NewWriter(workflow.WriterConfig{Source: "test", Route: routeName})
	require.NoError(t, err)
	var tx coretest.Tx
	submitted, err := writer.Start(t.Context(), &tx, workflow.Start{Process: "p", BusinessKey: "k"})
	require.NoError(t, err)
	assert.True(t, submitted)
	require.Len(t, tx.Messages(), 1)
	assert.Equal(t, "k", tx.Messages()[0].AggregateID)

	handling, paid := core.CausedBy(t.Context(), core.Event{Source: "a", ID: "1"}), workflow.Message{Name: "paid", BusinessKey: "k"}
	for _, want := range []bool{true, false} {
		submitted, err = writer.Correlate(handling, &tx, paid)
		require.NoError(t, err)
		assert.Equal(t, want, submitted)
	}
	paid.Variables = corrected
	_, err = writer.Correlate(handling, &tx, paid)
	assert.ErrorIs(t, err, core.ErrInvalid)
}
