package inbox_test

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
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

func openSQL(t *testing.T, driver, url string) *sqlx.DB {
	db, err := sqlx.Open(driver, url)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestEveryDriverGivesTheSameResult(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	bouncer := testenv.ViaPgBouncer(t, db.URL)
	viaPgx := func(url string) func(*testing.T) {
		return func(t *testing.T) { inboxtest.Tour(t, db, inbox.Pgx(inboxtest.Pool(t, url, 3)), "postern") }
	}
	for name, test := range map[string]func(*testing.T){
		"pgx":                viaPgx(db.URL),
		"pgbouncer exec":     viaPgx(bouncer + "&default_query_exec_mode=exec"),
		"pgbouncer simple":   viaPgx(bouncer + "&default_query_exec_mode=simple_protocol"),
		"pgbouncer describe": viaPgx(bouncer + "&default_query_exec_mode=cache_describe"),
		"serializable":       viaPgx(db.URL + "&default_transaction_isolation=serializable"),
		"sql with lib/pq":    func(t *testing.T) { inboxtest.Tour(t, db, inbox.SQL(openSQL(t, "postgres", db.URL).DB), "postern") },
		"sqlx with pgx":      func(t *testing.T) { inboxtest.Tour(t, db, inbox.SQLX(openSQL(t, "pgx", db.URL)), "postern") },
		"odd schema": func(t *testing.T) {
			const schema = `In "box".x; 'y' $$ %s`
			_, err := migrations.Up(t.Context(), db.URL, schema)
			require.NoError(t, err)
			inboxtest.Tour(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL, 3)), schema)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func TestLeastGrantsSuffice(t *testing.T) {
	t.Parallel()
	consumer, operator := testenv.Name("consumer"), testenv.Name("operator")
	for _, role := range []string{consumer, operator} {
		testenv.Exec(t, testenv.PostgresURL(t), "CREATE ROLE "+role)
		t.Cleanup(func() { testenv.Exec(t, testenv.PostgresURL(t), "DROP ROLE "+role) })
	}
	db := inboxtest.New(t)
	db.Exec(`REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA postern FROM PUBLIC; GRANT ALL ON effect, effect_n_seq TO ` + consumer)
	for access, role := range map[migrations.Access]string{migrations.Consumer: consumer, migrations.Reader: operator, migrations.Operator: operator} {
		grants, err := migrations.Grants("", access, role)
		require.NoError(t, err)
		db.Exec(grants)
	}
	inboxtest.Tour(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL+"&role="+consumer, 3)), "postern")
	testenv.Exec(t, db.URL+"&role="+operator, `SELECT postern.inbox_retry(id), postern.inbox_skip_gap(id), postern.inbox_discard(id) FROM postern.inbox_gap`)
}

func TestHandlerEventsFollowFromTheEvent(t *testing.T) {
	t.Parallel()
	const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	db := inboxtest.New(t)
	outbox, err := core.NewWriter(core.WriterConfig{Source: "bank", Routes: []core.Route{{Name: "out"}}})
	require.NoError(t, err)
	m := message("1", "a", "correlationid", "order-7", "traceparent", trace)
	m.Receipt = inbox.Receipt{System: "kafka", Topic: "payments", Partition: 3, Offset: 0, HasOffset: true}

	type hooked struct{}
	var outcomes []inbox.Outcome
	c, _ := db.Start(inbox.Config{Hooks: inbox.Hooks{
		Handle: func(ctx context.Context, h inbox.Handling, next func(context.Context) error) error {
			return next(context.WithValue(ctx, hooked{}, h.Consumer))
		},
		Settled: func(_ inbox.Handling, outcome inbox.Outcome, _ string) { outcomes = append(outcomes, outcome) },
	}}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		raw, _ := inbox.MessageFrom(ctx)
		assert.Equal(t, m, raw)
		assert.Equal(t, "test", ctx.Value(hooked{}))
		return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Booked"})
	})
	handle(t, c, m)
	handle(t, c, m)
	assert.Equal(t, []inbox.Outcome{inbox.Processed, inbox.Duplicate}, outcomes)
	assert.Equal(t, []string{"order-7 1 " + trace}, db.Strings(`SELECT concat_ws(' ', correlation_id, causation_id, traceparent) FROM postern.outbox`))
	assert.Equal(t, []string{"kafka payments 3 0 order-7"},
		db.Strings(`SELECT concat_ws(' ', broker, topic, broker_partition, broker_offset, correlation_id) FROM postern.inbox_event`))
}

func TestProducerMovesFromWatermillWithoutADoubleEffect(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	c, _ := db.Start(inbox.Config{DefaultSource: "shop"}, apply)
	old := inbox.Message{Body: []byte("7"), Headers: []inbox.Header{{Name: "_watermill_message_uuid", Value: "7"}}}
	assert.Equal(t, inbox.Processed, handle(t, c, old))
	assert.Equal(t, inbox.Duplicate, handle(t, c, message("7", "a")))
}

type countingTracer struct{ statements atomic.Int32 }

func (c *countingTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.statements.Add(1)
	return ctx
}
func (*countingTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (c *countingTracer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	c.statements.Add(1)
	return ctx
}
func (*countingTracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*countingTracer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}

func TestPgxTransactionNestsAndEndsWithItsHandler(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var leaked pgx.Tx
	c, _ := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		leaked = tx
		assert.ErrorIs(t, pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error { return errors.Join(apply(ctx, nested, e), errPoison) }), errPoison)
		return pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error { return apply(ctx, nested, e) })
	})
	handle(t, c, message("1", "a"))
	assert.ErrorIs(t, apply(t.Context(), leaked, core.Event{}), pgx.ErrTxClosed)
	assert.Equal(t, []string{"1"}, db.Effects())
}

func TestAMessageCostsTwoRoundTripsBesideItsHandler(t *testing.T) {
	t.Parallel()
	db, tracer := inboxtest.New(t), &countingTracer{}
	config, err := pgxpool.ParseConfig(db.URL)
	require.NoError(t, err)
	config.ConnConfig.Tracer = tracer
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	c, _ := inboxtest.Start(t, inbox.Pgx(pool), inbox.Config{}, apply)
	least := int32(100) // A poll may add to any one message's count.
	for i := range 100 {
		before := tracer.statements.Load()
		handle(t, c, message(fmt.Sprint(i), "a"))
		if i > 70 {
			least = min(least, tracer.statements.Load()-before)
		}
	}
	assert.EqualValues(t, 3, least)
}

func TestConcurrentDuplicatesOnTwoInstances(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var callers sync.WaitGroup
	for range 2 {
		c, _ := db.Start(inbox.Config{}, apply)
		for _, key := range []string{"", "a", "b"} {
			callers.Go(func() {
				for i := range 20 {
					_, err := c.Handle(t.Context(), message(fmt.Sprint(i), key))
					assert.NoError(t, err)
				}
			})
		}
	}
	callers.Wait()
	assert.Len(t, db.Effects(), 20)
	assert.Equal(t, 20, db.Count(`postern.inbox_event WHERE duplicate_count = 5`))
}

func TestBufferIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	source := listOf()
	for i := range 10 {
		m := message(fmt.Sprint(i), "a")
		m.Body = []byte(strings.Repeat("x", 10_000*(1+i/9*9))) // The last is over the limit.
		source.messages = append(source.messages, m)
	}
	db.Start(inbox.Config{MaxBufferBytes: 35_000}, func(context.Context, pgx.Tx, core.Event) error {
		assert.LessOrEqual(t, source.delivered.Load()-source.acked.Load(), int32(3))
		return nil
	}, source)
	source.waitAcked(t)
}

func TestMessagesOfALostClaimAreDropped(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	resume := pause(db)
	db.Start(inbox.Config{}, apply, inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
		claim, revoke := context.WithCancel(ctx)
		err := deliver(claim, message("revoked", "a"), func() { t.Error("a dropped message was acknowledged") })
		revoke()
		resume()
		return errors.Join(err, deliver(ctx, message("kept", "a"), func() {}))
	}))
	db.WaitStatus("kept", "PROCESSED")
	assert.Equal(t, []string{"kept"}, db.Effects())
}

func TestStopLetsAHandlerFinishBeforeItsSourceEnds(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var c *inbox.Consumer
	var acked, ackedInTime atomic.Bool
	begun, known := make(chan struct{}), make(chan struct{})
	c, stop := db.Start(inbox.Config{StopTimeout: testenv.Patience}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		close(begun)
		<-known
		for !errors.Is(c.Ready(), inbox.ErrNotRunning) {
			time.Sleep(time.Millisecond)
		}
		return apply(ctx, tx, e)
	}, inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
		err := errors.Join(deliver(ctx, message("1", "a"), func() { acked.Store(true) }), deliver(ctx, message("2", "a"), nil))
		<-ctx.Done()
		ackedInTime.Store(acked.Load())
		return err
	}))
	close(known)
	<-begun
	stop()
	assert.True(t, ackedInTime.Load())
	assert.Equal(t, []string{"1"}, db.Effects())
	_, err := c.Handle(t.Context(), message("3", "a"))
	assert.ErrorIs(t, err, inbox.ErrNotRunning)
}

func TestRunReportsWhatItCannotWaitOut(t *testing.T) {
	t.Parallel()
	url := testenv.Database(t)
	c, err := inbox.New(inbox.Pgx(inboxtest.Pool(t, url, 2)), inbox.Config{Name: "test"}, apply)
	require.NoError(t, err)
	err = c.Run(t.Context())
	require.ErrorIs(t, err, core.ErrSchema)
	assert.ErrorContains(t, err, "postern migrate")

	inboxtest.At(t, url)
	assert.ErrorIs(t, c.Run(t.Context(), inbox.SourceFunc(func(context.Context, inbox.Deliver) error { return errPoison })), errPoison)
}

func TestBadConfigurationNamesItsField(t *testing.T) {
	t.Parallel()
	handler := func(context.Context, *sql.Tx, core.Event) error { return nil }
	db := inbox.SQL(new(sql.DB))
	for field, cfg := range map[string]inbox.Config{
		"Name is empty":    {},
		"Name holds a NUL": {Name: "a\x00"},
		"DefaultSource":    {Name: "a", DefaultSource: strings.Repeat("x", 256)},
		"Schema":           {Name: "a", Schema: strings.Repeat("x", 64)},
		"Workers must":     {Name: "a", Workers: -1},
		"Timeout":          {Name: "a", Timeout: -1},
		"over 3200":        {Name: "a", BatchSize: 201},
		"over 1600":        {Name: "a", BatchSize: 101, SkipStale: true},
		"MaxAttempts":      {Name: "a", Retry: core.RetryPolicy{MaxAttempts: -1}},
	} {
		_, err := inbox.New(db, cfg, handler)
		assert.ErrorContains(t, err, field)
	}
	_, err := inbox.New(inbox.SQL(nil), inbox.Config{Name: "a"}, handler)
	assert.ErrorContains(t, err, "database is nil")
	_, err = inbox.New(db, inbox.Config{Name: "a"}, nil)
	assert.ErrorContains(t, err, "handler is nil")
}
