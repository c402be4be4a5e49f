package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const (
	forgetSQL  = `SELECT set_config('postern.forget', 'on', true); DELETE FROM postern.inbox_event`
	restoreSQL = forgetSQL + `; DELETE FROM postern.outbox`
	sentSQL    = `SELECT route || ' ' || event_type || ' ' || id FROM postern.outbox ORDER BY route, event_type, id`
	chargeSQL  = `SELECT postern.enqueue('payments', 'payments', 'ChargeCard', convert_to(random()::text, 'UTF8'))`
)

func writerTo(t *testing.T, routes ...core.Route) *core.Writer {
	t.Helper()
	w, err := core.NewWriter(core.WriterConfig{Source: "orders", Routes: routes})
	require.NoError(t, err)
	return w
}

// charge differs in key and payload each time, as a handler's may.
func charge() core.Event {
	return core.Event{Type: "ChargeCard", AggregateID: core.NewID(), Payload: []byte(core.NewID())}
}

func charging(w *core.Writer) inbox.Handler[pgx.Tx] {
	return func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		return w.Enqueue(ctx, core.Pgx(tx), charge())
	}
}

// backUp copies a database that nothing is connected to.
func backUp(t *testing.T, url string) (copyURL string) {
	t.Helper()
	copyURL = testenv.Database(t)
	name := func(url string) string { return path.Base(strings.Split(url, "?")[0]) }
	testenv.Exec(t, testenv.PostgresURL(t), "DROP DATABASE "+name(copyURL))
	testenv.Exec(t, testenv.PostgresURL(t), "CREATE DATABASE "+name(copyURL)+" TEMPLATE "+name(url))
	return copyURL
}

// toConsumer is a transport that hands messages to a consumer.
type toConsumer struct{ *inbox.Consumer }

func (c toConsumer) Publish(ctx context.Context, batch []*core.Message) []error {
	errs := make([]error, len(batch))
	for i, m := range batch {
		in := inbox.Message{Body: m.Payload}
		for name, value := range m.Attributes {
			in.Headers = append(in.Headers, inbox.Header{Name: "ce_" + name, Value: value})
		}
		_, errs[i] = c.Handle(ctx, in)
	}
	return errs
}

func TestRestoreAndReplayChargesTheCardOnce(t *testing.T) {
	t.Parallel()
	bank := inboxtest.New(t)
	payments, _ := bank.Start(inbox.Config{Name: "payments"}, apply)
	live := inboxtest.New(t)
	live.Pool.Close()
	backup := backUp(t, live.URL)

	// The backup has two consumers in a row, so the second meets a follow-up whose
	// time and payload are not those that it had.
	for _, url := range []string{live.URL, backup} {
		db := inbox.Pgx(inboxtest.Pool(t, url, 4))
		billing, _ := inboxtest.Start(t, db, inbox.Config{Name: "billing"}, charging(writerTo(t, core.Route{Name: "payments"})))
		orders, _ := inboxtest.Start(t, db, inbox.Config{Name: "orders"}, charging(writerTo(t, core.Route{Name: "billing"})))
		_, stop := outboxtest.StartRelay(t, url, core.RelayConfig{Routes: []core.Route{
			{Name: "billing", Transport: toConsumer{billing}}, {Name: "payments", Transport: toConsumer{payments}},
		}})
		require.Equal(t, inbox.Processed, handle(t, orders, message("q1", "q", "time", time.Now().UTC().Format(time.DateOnly)+"T00:00:00Z")))
		testenv.Eventually(t, "the charge", func() bool {
			return testenv.Value[int](t, url, `SELECT count(*) FROM postern.outbox_event WHERE status = 'PUBLISHED'`) == 2
		})
		stop()
	}
	assert.Len(t, bank.Effects(), 1)
	assert.Equal(t, 1, bank.Count(`postern.inbox_conflict`), "the other payload is kept for an operator")
}

func TestHandlingAgainMakesTheSameFollowUps(t *testing.T) {
	t.Parallel()
	w := writerTo(t, core.Route{Name: "payments"}, core.Route{Name: "audit", Match: core.Type("Audited")})
	twin := writerTo(t, core.Route{Name: "payments"})
	tests := []struct {
		name    string
		rows    int
		handler inbox.Handler[pgx.Tx]
	}{
		{"one event", 1, charging(w)},
		{"many events and routes", 4, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			return w.Enqueue(ctx, core.Pgx(tx), charge(), core.Event{Type: "Audited"}, charge())
		}},
		{"two writers of one source", 2, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			return errors.Join(charging(w)(ctx, tx, e), charging(twin)(ctx, tx, e))
		}},
		{"the same version", 1, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			return w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Placed", AggregateID: "o", AggregateVersion: 1})
		}},
		{"goroutines", 8, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			var connection sync.Mutex
			var group sync.WaitGroup
			for range 8 {
				group.Go(func() {
					connection.Lock()
					defer connection.Unlock()
					assert.NoError(t, charging(w)(ctx, tx, e))
				})
			}
			group.Wait()
			return nil
		}},
		{"after a refusal and a savepoint", 1, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			assert.ErrorIs(t, w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "ChargeCard", Tenant: "\x00"}), core.ErrInvalid)
			_ = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return errors.Join(charging(w)(ctx, tx, e), errPoison) })
			return charging(w)(ctx, tx, e)
		}},
		{"under CausedBy", 2, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			return errors.Join(charging(w)(core.CausedBy(ctx, e), tx, e), charging(w)(core.CausedBy(ctx, e), tx, e))
		}},
		{"from SQL and Go", 3, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, chargeSQL+" FROM generate_series(1, 2)")
			return errors.Join(err, charging(w)(ctx, tx, e))
		}},
	}
	db := inboxtest.New(t)
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			c, stop := db.Start(inbox.Config{}, tt.handler)
			defer stop()
			run := func(undo string) []string {
				db.Exec(undo)
				require.Equal(t, inbox.Processed, handle(t, c, message("q1", "q")))
				return db.Strings(sentSQL)
			}
			first := run(restoreSQL)
			require.Len(t, first, tt.rows)
			assert.Equal(t, first, run(forgetSQL), "forgotten")
			assert.Equal(t, first, run(restoreSQL), "restored")
			assert.Equal(t, first, run(forgetSQL+`;
				DELETE FROM postern.outbox WHERE position = (SELECT max(position) FROM postern.outbox)`), "one row is gone")
		})
	}
}

// The ids are a stored format: a replay after an upgrade must make them again.
func TestFollowUpIDsAreFixed(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	w := writerTo(t, core.Route{Name: "payments"}, core.Route{Name: "audit"})
	c, _ := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		_, err := tx.Exec(ctx, `SELECT postern.enqueue('sql', 'sql', 'ChargeCard', '', source => 'orders')`)
		return errors.Join(err, charging(w)(ctx, tx, e))
	})
	at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	handle(t, c, message("q1", "q", "time", at.Format(time.RFC3339)))
	ids := db.Strings(`SELECT id FROM postern.outbox ORDER BY route`)
	const fromGo, fromSQL = "019ca945-0a00-77f9-bda5-f8f57fb7f274", "019ca945-0a00-789e-95a6-7c601136382d"
	assert.Equal(t, []string{fromGo, fromGo, fromSQL}, ids)
	for _, id := range ids {
		assert.Equal(t, at, time.Unix(uuid.MustParse(id).Time().UnixTime()).UTC())
	}
}

func TestFollowUpsOfOtherEventsAndConsumersDiffer(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	w := writerTo(t, core.Route{Name: "payments"})
	for _, name := range []string{"one", "two"} {
		c, _ := db.Start(inbox.Config{Name: name}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, chargeSQL)
			return errors.Join(err, charging(w)(ctx, tx, e))
		})
		for _, m := range []inbox.Message{message("1", "q"), message("2", "q"), message("1", "q", "source", "other")} {
			handle(t, c, m)
		}
	}
	assert.Equal(t, 12, db.Count(`postern.outbox`))
}

func TestFollowUpIDsSurviveRetriesAndBatches(t *testing.T) {
	t.Parallel()
	w := writerTo(t, core.Route{Name: "payments"})
	for name, enqueue := range map[string]inbox.Handler[pgx.Tx]{"Go": charging(w), "a deferred trigger": apply} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			db.Exec(`CREATE FUNCTION charge() RETURNS trigger LANGUAGE plpgsql AS $$
				BEGIN PERFORM postern.enqueue('payments', 'payments', 'ChargeCard', ''); RETURN NULL;
				EXCEPTION WHEN OTHERS THEN RETURN NULL; END $$;
				CREATE CONSTRAINT TRIGGER charge AFTER INSERT ON effect INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION charge()`)
			var messages []inbox.Message
			for i := range 20 {
				messages = append(messages, message(fmt.Sprint("m", i), fmt.Sprint(i)))
			}
			var failing atomic.Bool
			handler := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if err := enqueue(ctx, tx, e); err != nil || e.ID != "m7" || !failing.Load() {
					return err
				}
				return errPoison
			}
			source := listOf(messages...)
			_, stop := db.Start(inbox.Config{}, handler, source)
			source.waitAcked(t)
			stop()
			alone := db.Strings(sentSQL)
			require.Len(t, alone, 20)

			db.Exec(restoreSQL)
			failing.Store(true)
			resume := pause(db)
			source = listOf(messages...)
			db.Start(inbox.Config{BatchSize: 10, Workers: 1}, handler, source)
			source.waitDelivered(t)
			resume()
			source.waitAcked(t)
			failing.Store(false)
			db.Operate("retry", "m7")
			db.WaitStatus("m7", "PROCESSED")
			assert.Equal(t, alone, db.Strings(sentSQL))
		})
	}
}

// logLines collects a logger's lines.
type logLines struct {
	mu    sync.Mutex
	lines []string
}

func (r *logLines) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, string(line))
	return len(line), nil
}

func (r *logLines) count(part string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(strings.Join(r.lines, ""), part)
}

func TestKnownFollowUpIsSkippedButAClashIsRefused(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	w := writerTo(t, core.Route{Name: "payments"}, core.Route{Name: "audit"})
	placed := core.Event{Type: "Placed", AggregateID: "o", AggregateVersion: 1}
	var log logLines
	var events []core.Event
	var refusal error
	c, _ := db.Start(inbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		refusal = w.Enqueue(ctx, core.Pgx(tx), events...)
		return nil
	})
	again := func(with ...core.Event) error {
		db.Exec(forgetSQL)
		events = with
		require.Equal(t, inbox.Processed, handle(t, c, message("q1", "q")))
		return refusal
	}
	require.NoError(t, again(charge(), placed, core.Event{ID: "own", Type: "Own"}))
	require.ErrorIs(t, again(charge(), charge(), placed, placed), core.ErrDuplicate, "a second event of that version")
	require.ErrorIs(t, again(charge(), charge(), core.Event{ID: "own", Type: "Own"}), core.ErrDuplicate, "an id of its own")
	assert.Equal(t, 6, db.Count(`postern.outbox`))
	assert.Zero(t, log.count("follow_up_id"))

	require.NoError(t, again(charge(), charge()))
	assert.Equal(t, 8, db.Count(`postern.outbox`))
	assert.Equal(t, 2, log.count("follow_up_id="+db.Strings(`SELECT id FROM postern.outbox ORDER BY position LIMIT 1`)[0]))
	assert.Equal(t, 2, log.count("follow_up_id"))
}

func TestOnlyARunningHandlerMakesFollowUps(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	w := writerTo(t, core.Route{Name: "payments"})
	kept := make(chan context.Context, 1)
	c, _ := db.Start(inbox.Config{}, func(ctx context.Context, _ pgx.Tx, _ core.Event) error {
		kept <- context.WithoutCancel(ctx)
		return nil
	})
	for range 2 {
		db.Exec(forgetSQL)
		handle(t, c, message("q1", "q"))
		for _, ctx := range []context.Context{<-kept, core.CausedBy(t.Context(), core.Event{Source: "shop", ID: "q1"})} {
			require.NoError(t, pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error { return w.Enqueue(ctx, core.Pgx(tx), charge()) }))
		}
		db.Exec(chargeSQL) // on a connection that the handler has used
	}
	assert.Equal(t, 6, db.Count(`postern.outbox`))
}

func TestRemadeFollowUpIsARepeatEvenToAnInboxThatDeletedItsRow(t *testing.T) {
	t.Parallel()
	bank := inboxtest.New(t)
	payments, _ := bank.Start(byHand, apply)
	db := inboxtest.New(t)
	w := writerTo(t, core.Route{Name: "payments"})
	orders, _ := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		_, err := tx.Exec(ctx, `SELECT postern.enqueue('payments', 'payments', 'ChargeCard', 'sql')`)
		return errors.Join(err, w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "ChargeCard", Payload: []byte("go")}))
	})
	outboxtest.StartRelay(t, db.URL, core.RelayConfig{Routes: []core.Route{{Name: "payments", Transport: toConsumer{payments}}}})
	m := sent("q")
	for range 2 {
		db.Exec(restoreSQL)
		bank.Exec(`DELETE FROM postern.inbox_event`)
		require.Equal(t, inbox.Processed, handle(t, orders, m))
		bank.WaitCount(2, `postern.inbox_event`)
	}
	assert.ElementsMatch(t, []string{"go", "sql"}, bank.Effects())
	assert.Equal(t, 2, db.Count(`postern.outbox WHERE causation_id = $1`, string(m.Body)))
}

// A forgotten event can be retried at any time, so its seed cannot go with its row.
func TestASeedOutlastsItsEvent(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	charges := charging(writerTo(t, core.Route{Name: "payments"}))
	r.Inbox.Exec(`INSERT INTO postern.inbox_consumer VALUES ('old', now())`)
	c, _ := r.Inbox.Start(byHand, charges)
	before, after := sent("a"), sent("b")
	require.Equal(t, inbox.Processed, handle(t, c, before))
	_, err := r.Client.RenameConsumer(t.Context(), "old", "test", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	require.Equal(t, inbox.Processed, handle(t, c, after))
	assert.Equal(t, 1, r.Inbox.Count(`postern.inbox_seed`), "only the operator's command adds one")
	charged := r.Inbox.Strings(sentSQL)

	expire(t, r)
	require.Equal(t, inbox.Dead, handle(t, c, before))
	_, err = r.Client.Retry(t.Context(), inboxChange(ops.Filter{ErrorCode: "forgotten"}))
	require.NoError(t, err)
	r.Inbox.WaitCount(1, `postern.inbox_event WHERE status = 'PROCESSED'`)
	assert.Equal(t, charged, r.Inbox.Strings(sentSQL))
}
