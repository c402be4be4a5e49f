package ops_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// This test and the next wait out a real minute.
func TestAStalledInstanceIsNamedAndGivesUpItsMessage(t *testing.T) {
	t.Parallel()
	r, log := opstest.New(t), &logLines{}
	_, stopWell := r.Consume(inbox.Config{Name: "orders"})
	cfg := inbox.Config{Name: "orders", Timeout: time.Hour, Logger: slog.New(slog.NewTextHandler(log, nil))}
	stuck, _ := r.Inbox.Start(cfg, func(ctx context.Context, _ pgx.Tx, _ core.Event) error {
		<-ctx.Done()
		return ctx.Err()
	})
	handled := make(chan error, 1)
	go func() {
		_, err := stuck.Handle(t.Context(), inboxtest.Message("a1", "a"))
		handled <- err
	}()
	awaitStatus(t, r, "two instances", func(s ops.Status) bool { return len(s.Instances) == 2 })
	time.Sleep(55 * time.Second)
	status := awaitStatus(t, r, "the stall", func(s ops.Status) bool { return s.Consumers[0].State() == ops.StateStalled })
	assert.Equal(t, "a1", status.Consumers[0].Stalled.ID)
	assert.ElementsMatch(t, []string{ops.StateOK, ops.StateStalled}, []string{status.Instances[0].State(), status.Instances[1].State()})
	log.await(t, "inbox instance is stalled", "event_id=a1")

	change := ops.Change{Filter: ops.Filter{Consumer: "orders", IDs: []string{"a1"}}, Audit: ops.Audit{DryRun: true}}
	result, err := r.Client.Discard(t.Context(), change)
	require.NoError(t, err)
	assert.EqualValues(t, 1, result.Matched)
	change.Audit = opstest.Audit
	result, err = r.Client.Discard(t.Context(), change)
	require.NoError(t, err)
	assert.EqualValues(t, 1, result.Changed)
	require.NoError(t, <-handled)
	assert.Equal(t, 1, r.Inbox.Count("postern.inbox_discarded JOIN postern.inbox_event USING (event_id) WHERE status = 'DISCARDED'"))

	stopWell()
	awaitStatus(t, r, "one healthy instance", func(s ops.Status) bool { return len(s.Instances) == 1 && s.Consumers[0].State() == ops.StateOK })
}

func TestAnInstanceWhosePoolIsUsedUpIsStalledAndNotSilent(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	native, standard := inboxtest.Pool(t, r.Inbox.URL, 1), testenv.Open(t, "pgx", r.Inbox.URL)
	standard.SetMaxOpenConns(1)
	first, _ := inboxtest.Start(t, inbox.Pgx(native), inbox.Config{Name: "native"}, inboxtest.Apply)
	second, _ := inboxtest.Start(t, inbox.SQL(standard), inbox.Config{Name: "standard"}, func(context.Context, *sql.Tx, core.Event) error { return nil })
	awaitStatus(t, r, "two instances", func(s ops.Status) bool { return len(s.Instances) == 2 && len(s.Consumers) == 2 })
	leaked, err := native.Acquire(t.Context())
	require.NoError(t, err)
	defer leaked.Release()
	leakedToo, err := standard.Conn(t.Context())
	require.NoError(t, err)
	defer leakedToo.Close()
	for _, c := range []*inbox.Consumer{first, second} {
		go func() { _, _ = c.Handle(t.Context(), inboxtest.Message("a1", "a")) }()
	}
	time.Sleep(55 * time.Second)
	status := awaitStatus(t, r, "the stalls", func(s ops.Status) bool {
		return s.Instances[0].State() == ops.StateStalled && s.Instances[1].State() == ops.StateStalled
	})
	for _, c := range status.Consumers {
		assert.Equal(t, []string{ops.StateStalled}, c.States())
		assert.Equal(t, "a1", c.Stalled.ID)
		result, err := r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{Consumer: c.Name, IDs: []string{"a1"}}, Audit: opstest.Audit})
		require.NoError(t, err)
		assert.EqualValues(t, 1, result.Changed)
	}
	testenv.Eventually(t, "the pool's own limit", func() bool { return standard.Stats().MaxOpenConnections == 1 })
}

func TestAParkedMessageCanBeDiscardedWhileItsRetryHangs(t *testing.T) {
	t.Parallel()
	r, hanging := opstest.New(t), make(chan struct{}, 10)
	var calls atomic.Int32
	c, _ := r.Inbox.Start(inbox.Config{Name: "orders", Timeout: time.Hour}, func(ctx context.Context, _ pgx.Tx, _ core.Event) error {
		if calls.Add(1) == 1 {
			return core.Permanent(opstest.ErrRefused)
		}
		hanging <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	})
	_, err := c.Handle(t.Context(), inboxtest.Message("a1", "a"))
	require.NoError(t, err)
	awaitStatus(t, r, "the instance", func(s ops.Status) bool { return len(s.Instances) == 1 })
	r.Inbox.Operate("retry", "a1")
	<-hanging
	result, err := r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{Consumer: "orders", IDs: []string{"a1"}}, Audit: opstest.Audit})
	require.NoError(t, err)
	assert.EqualValues(t, 1, result.Changed)
}

func TestAMessageThatCannotBeDecodedForNowCanBeDiscarded(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"", "a1"} {
		t.Run("with the id "+id, func(t *testing.T) {
			t.Parallel()
			discardUndecoded(t, id)
		})
	}
}

func discardUndecoded(t *testing.T, id string) {
	r := opstest.New(t)
	c, _ := r.Inbox.Start(inbox.Config{Name: "orders", Decode: func(inbox.Message) (core.Event, error) {
		return core.Event{ID: id}, core.Unavailable(opstest.ErrRefused)
	}}, inboxtest.Apply)
	outcome := make(chan inbox.Outcome, 1)
	go func() {
		o, _ := c.Handle(t.Context(), inboxtest.Message("a1", "a"))
		outcome <- o
	}()
	status := awaitStatus(t, r, "the outage", func(s ops.Status) bool { return len(s.Lanes) == 1 })
	_, err := r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{Consumer: "orders", IDs: []string{status.Lanes[0].Oldest.ID}}, Audit: opstest.Audit})
	require.NoError(t, err)
	assert.Contains(t, []inbox.Outcome{inbox.Dead, inbox.Duplicate}, <-outcome)
	assert.Equal(t, []string{"DISCARDED"}, r.Inbox.Strings(`SELECT status FROM postern.inbox_event`))
}

func TestDiscardingAnUnparkedMessageSparesAnotherSourcesWithItsID(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`ALTER TABLE postern.inbox_parked ADD CONSTRAINT stay_in_memory CHECK (status <> 'FAILED')`)
	c, _ := r.Inbox.Start(inbox.Config{Name: "orders", Decode: func(m inbox.Message) (core.Event, error) {
		e, _ := inbox.Decode(m)
		return e, &core.Failure{Kind: core.KindUnavailable, Until: time.Now().Add(time.Hour), Err: opstest.ErrRefused}
	}}, inboxtest.Apply)
	for _, source := range []string{"a", "b"} {
		go func() {
			_, _ = c.Handle(t.Context(), inboxtest.Message("1", "k", "source", source, "tenantid", source))
		}()
	}
	status := awaitStatus(t, r, "two outages", func(s ops.Status) bool { return len(s.Lanes) == 2 })
	last := status.Lanes[1].Oldest.Source
	_, err := r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{Consumer: "orders", Source: last, IDs: []string{"1"}}, Audit: opstest.Audit})
	require.NoError(t, err)
	assert.Equal(t, []string{last + " DISCARDED"}, r.Inbox.Strings(`SELECT source_service || ' ' || status FROM postern.inbox_event WHERE status IN ('DEAD', 'DISCARDED')`))
}

func TestParkedMessagesStallAConsumerThatFinishesNothing(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "a1")
	c, stop := r.Consume(inbox.Config{Name: "orders"})
	r.Receive(c, "a1", "a2")
	stop()
	r.Inbox.Exec(`UPDATE postern.inbox_parked SET parked_at = parked_at - interval '10 minutes'`)
	consumer := awaitStatus(t, r, "a status", func(ops.Status) bool { return true }).Consumers[0]
	require.NotNil(t, consumer.Stalled)
	assert.Equal(t, "a1", consumer.Stalled.ID)

	_, err := r.Client.Pause(t.Context(), ops.Target{Consumer: "orders", Tenant: "acme"}, opstest.Audit)
	require.NoError(t, err)
	status := awaitStatus(t, r, "a status", func(ops.Status) bool { return true })
	assert.Equal(t, ops.StateBlocked, status.Consumers[0].State())
	assert.Equal(t, "acme", status.Lanes[0].Tenant)
}

func TestALaneWhoseMessagesAreAllParkedIsStalledWhileOthersMove(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]error{"failed": errors.New("not now"), "dead": opstest.ErrRefused} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, log := opstest.New(t), &logLines{}
			r.Fail(fault, "a1")
			c, stop := r.Consume(inbox.Config{Name: "orders"})
			r.Receive(c, "a1", "a2")
			r.Handle(c, inboxtest.Message("b1", "b", "tenantid", "other"))
			stop()
			r.Inbox.Exec(`UPDATE postern.inbox_parked SET parked_at = parked_at - interval '10 minutes'`)
			c, _ = r.Consume(inbox.Config{Name: "orders", Logger: slog.New(slog.NewTextHandler(log, nil))})
			status := awaitStatus(t, r, "a status", func(ops.Status) bool { return true })
			assert.Equal(t, []string{ops.StateDegraded}, status.Consumers[0].States())
			assert.EqualValues(t, 1, status.Consumers[0].Lanes.Stalled)
			require.Len(t, status.Lanes, 1)
			assert.Equal(t, []string{"/acme", ops.StateStalled, "a1"}, []string{status.Lanes[0].Name, status.Lanes[0].State, status.Lanes[0].Oldest.ID})
			if name == "failed" {
				log.await(t, "inbox lane is stalled", "lane=/acme", "event_id=a1")
			}

			r.Receive(c, "c1")
			assert.Empty(t, awaitStatus(t, r, "a status", func(ops.Status) bool { return true }).Lanes)
		})
	}
}

func TestABacklogIsBlockedByNothing(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	_, stop := r.Consume(inbox.Config{Name: "orders"})
	stop()
	_, err := r.Client.Pause(t.Context(), ops.Target{Consumer: "orders"}, opstest.Audit)
	require.NoError(t, err)
	r.Inbox.Start(inbox.Config{Name: "orders"}, inboxtest.Apply, inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
		return inbox.CustodyOf(ctx).Keep(ctx, inboxtest.Message("a1", "a"), inboxtest.Message("a2", "a"))
	}))
	r.Inbox.WaitCount(2, "postern.inbox_parked")
	page, err := r.Client.List(t.Context(), ops.Filter{Consumer: "orders", IDs: []string{"a2"}}, ops.Page{})
	require.NoError(t, err)
	require.Len(t, page.Events, 1)
	assert.Equal(t, ops.StatusHeld, page.Events[0].Status)
	assert.Empty(t, page.Events[0].BlockedBy)
}

func TestAPausedTenantHoldsBackNoOtherInAConsumer(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	_, stop := r.Consume(inbox.Config{Name: "orders"})
	stop()
	target := ops.Target{Consumer: "orders", Tenant: "acme"}
	_, err := r.Client.Pause(t.Context(), target, opstest.Audit)
	require.NoError(t, err)
	c, _ := r.Consume(inbox.Config{Name: "orders"})
	go func() { _, _ = c.Handle(t.Context(), inboxtest.Message("a1", "a", "tenantid", "acme")) }()
	for _, id := range []string{"b1", "b2", "b3"} {
		r.Handle(c, inboxtest.Message(id, "b", "tenantid", "other"))
	}
	const processed = "postern.inbox_event WHERE status = 'PROCESSED'"
	assert.Equal(t, 3, r.Inbox.Count(processed))
	_, err = r.Client.Resume(t.Context(), target, opstest.Audit)
	require.NoError(t, err)
	r.Inbox.WaitCount(4, processed)
}
