package workflow_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
)

var (
	malformed = workflow.Variables{"cents": {Type: workflow.TypeLong, Encoded: []byte(`"many"`)}}
	corrected = workflow.Variables{"cents": workflow.Int(5)}
)

func (r *rig) discard(id string) {
	r.Request("discard", id)
	r.await(id, "DISCARDED")
}

// tryStart commits a start, and says whether it was new.
func (r *rig) tryStart(level pgx.TxIsoLevel) (submitted bool) {
	assert.NoError(r.t, pgx.BeginTxFunc(r.t.Context(), r.Pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) (err error) {
		submitted, err = r.writer.Start(r.t.Context(), core.Pgx(tx), workflow.Start{Process: r.process, BusinessKey: r.process, Variables: corrected})
		return err
	}))
	return submitted
}

// cents returns the values that the process's instances have for that variable.
func (r *rig) cents() (values []string) {
	for _, v := range r.engine.Variables(r.process) {
		if v.Name == "cents" {
			values = append(values, string(v.Value))
		}
	}
	return values
}

func TestDiscardedStartCanBeSubmittedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("never")
	r.run(workflow.WorkerConfig{})
	var id string
	for range 2 {
		id = r.start(workflow.Start{Variables: malformed})
		r.await(id, "DEAD invalid_command")
		assert.False(t, r.tryStart(pgx.ReadCommitted), "a DEAD start is still there to retry")
		r.discard(id)
	}
	r.onlyInstance(r.start(workflow.Start{Variables: corrected}))
	assert.Equal(t, []string{"5"}, r.cents())
	assert.False(t, r.tryStart(pgx.Serializable))

	r.Request("replay", id)
	r.await(id, "DEAD replaced")
	assert.EqualValues(t, 3, r.calls.Load())
}

func TestOneOfManyReplacesAStartWhoseDiscardAwaitsARelay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("never")
	stop := r.StartRelay(core.RelayConfig{Routes: []core.Route{r.worker(workflow.WorkerConfig{}).Route(routeName)}})
	id := r.start(workflow.Start{Variables: malformed})
	r.await(id, "DEAD invalid_command")
	stop()
	r.Request("discard", id)

	var submitted atomic.Int32
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if r.tryStart(pgx.ReadCommitted) {
				submitted.Add(1)
			}
		})
	}
	group.Wait()
	require.EqualValues(t, 1, submitted.Load())
	r.run(workflow.WorkerConfig{})
	r.onlyInstance(testenv.Value[string](t, r.URL, "SELECT id FROM postern.workflow_command ORDER BY created_at DESC LIMIT 1"))
}

func TestDiscardedMessageCanBeSubmittedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("paid", "paid")
	r.run(workflow.WorkerConfig{})
	r.start(workflow.Start{})
	send := func(variables workflow.Variables) string {
		handling := core.CausedBy(t.Context(), core.Event{Source: "payments", ID: "1"})
		return r.submit(func(_ context.Context, tx core.Tx) (bool, error) {
			return r.writer.Correlate(handling, tx, workflow.Message{Name: "paid", BusinessKey: r.process, Variables: variables})
		})
	}
	id := send(malformed)
	r.await(id, "DEAD")
	r.discard(id)
	r.once(loseReply)
	assert.Equal(t, "ACTIVE", r.onlyInstance(send(corrected)).State)
	assert.Equal(t, []string{"5"}, r.cents())
}

func TestStartDiscardedInDoubtIsNotDoubledByItsReplacement(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		cents   int64
		arrives bool
		want    string
		got     string
	}{
		"never arrives":            {2, false, "SUCCEEDED", "2"},
		"arrives, the same":        {1, true, "SUCCEEDED", "1"},
		"arrives, but uncorrected": {2, true, "DEAD already_applied", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.deploy("never")
			_, release := r.hold()
			r.run(workflow.WorkerConfig{Timeout: 3 * time.Second})
			first := r.start(workflow.Start{Variables: workflow.Variables{"cents": workflow.Int(1)}})
			r.await(first, "SCHEDULED in_doubt")
			r.discard(first)
			second := r.start(workflow.Start{Variables: workflow.Variables{"cents": workflow.Int(test.cents)}})
			r.await(second, "SCHEDULED in_doubt")
			if test.arrives {
				release()
			} else {
				r.age(time.Hour)
			}
			r.await(second, test.want)
			assert.Equal(t, []string{test.got}, r.cents())
			assert.Equal(t, test.want != "SUCCEEDED", r.command(first).Status == "SUCCEEDED")
		})
	}
}

func TestDiscardedCommandThatTookEffectSaysSo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	_, release := r.hold()
	stop := r.StartRelay(core.RelayConfig{Routes: []core.Route{r.worker(workflow.WorkerConfig{Timeout: 3 * time.Second}).Route(routeName)}})
	id := r.start(workflow.Start{})
	r.await(id, "SCHEDULED in_doubt")
	r.discard(id)
	stop()
	release()
	r.run(workflow.WorkerConfig{Timeout: 2 * time.Second, Grace: time.Millisecond})
	assert.Equal(t, r.engine.Instances(r.process)[0].ID, r.await(id, "SUCCEEDED").Instance)
	assert.False(t, r.tryStart(pgx.ReadCommitted))
}

func TestRepeatIsKnownAfterRetention(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	r.run(workflow.WorkerConfig{})
	r.onlyInstance(r.start(workflow.Start{}))

	// This transaction's snapshot is older than the cleaning.
	tx, err := r.Pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), "SELECT")
	require.NoError(t, err)
	testenv.Exec(t, r.URL, "DELETE FROM postern.outbox; DELETE FROM postern.workflow_record") // A record outlasts its row.
	require.False(t, r.tryStart(pgx.ReadCommitted))

	_, err = r.writer.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: r.process, BusinessKey: r.process})
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	r.onlyInstance(testenv.Value[string](t, r.URL, "SELECT id FROM postern.workflow_command"))
}

func TestTwoCallsThatDifferOnlyInVariablesAreAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	handling := core.CausedBy(t.Context(), core.Event{Source: "payments", ID: "1"})
	type call func(tx pgx.Tx, n int64) (bool, error)
	correlate := func(ctx context.Context, key string) call {
		return func(tx pgx.Tx, n int64) (bool, error) {
			return r.writer.Correlate(ctx, core.Pgx(tx), workflow.Message{Name: "paid", BusinessKey: "k", Key: key, Variables: workflow.Variables{"n": workflow.Int(n)}})
		}
	}
	start := func(ctx context.Context) call {
		return func(tx pgx.Tx, n int64) (bool, error) {
			return r.writer.Start(ctx, core.Pgx(tx), workflow.Start{Process: "p", BusinessKey: "k", Variables: workflow.Variables{"n": workflow.Int(n)}})
		}
	}
	is := func(want bool) func(bool, error) {
		return func(submitted bool, err error) {
			t.Helper()
			require.NoError(t, err)
			assert.Equal(t, want, submitted)
		}
	}
	for _, submit := range []call{correlate(handling, ""), correlate(handling, "a"), correlate(t.Context(), "b"), start(handling)} {
		require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
			failed, err := tx.Begin(t.Context())
			require.NoError(t, err)
			is(true)(submit(failed, 0))
			require.NoError(t, failed.Rollback(t.Context()))

			require.NoError(t, pgx.BeginFunc(t.Context(), tx, func(savepoint pgx.Tx) error { is(true)(submit(savepoint, 1)); return nil }))
			_, err = submit(tx, 2)
			assert.ErrorIs(t, err, core.ErrInvalid)
			is(false)(submit(tx, 1))
			// In a batch, another event may well ask for the same start.
			other := core.CausedBy(t.Context(), core.Event{Source: "payments", ID: "2"})
			_, err = r.writer.Start(other, core.Pgx(tx), workflow.Start{Process: "q", BusinessKey: "k"})
			require.NoError(t, err)
			is(false)(r.writer.Start(handling, core.Pgx(tx), workflow.Start{Process: "q", BusinessKey: "k", Variables: corrected}))
			return nil
		}))
		// A replay may make its variables anew.
		require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error { is(false)(submit(tx, 3)); return nil }))
	}
	commands, messages := r.count()
	assert.Equal(t, [2]int{5, 5}, [2]int{commands, messages})
}
