// Package ledgertest runs writers and a consumer around a broker that a test
// disturbs, and checks that the consumer's effects are exact.
package ledgertest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	accounts = 50
	// The writers leave most of a small machine to the servers.
	transactionsPerSecond = 100
	mostTransactions      = 100_000
)

var errRollBack = errors.New("rolled back on purpose")

// Ledger is accounts whose every change is announced, and a consumer's record of
// the announcements.
type Ledger struct {
	t    testing.TB
	pool *pgxpool.Pool
}

// New adds the ledger's tables to an outbox's database.
func New(t testing.TB, o *outboxtest.Outbox) *Ledger {
	t.Helper()
	config := o.Pool.Config()
	config.MaxConns = 24
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), `
		CREATE TABLE account (id text PRIMARY KEY, version bigint NOT NULL);
		CREATE TABLE effect (n bigserial, account text NOT NULL, version bigint NOT NULL)`)
	require.NoError(t, err)
	return &Ledger{t: t, pool: pool}
}

// Write runs writers that contend for the accounts and roll back one transaction
// in ten. stop ends them, and returns how many events they have committed.
func (l *Ledger) Write(routes []core.Route, writers int) (stop func() int) {
	l.t.Helper()
	outbox, err := core.NewWriter(core.WriterConfig{Source: "ledger", Routes: routes})
	require.NoError(l.t, err)
	running, cancel := context.WithCancel(l.t.Context())
	ctx, pace := context.WithoutCancel(running), rate.NewLimiter(transactionsPerSecond, writers)
	var group errgroup.Group
	for seed := range uint64(writers) {
		random := rand.New(rand.NewPCG(seed, 0))
		group.Go(func() error {
			for n := 0; n < mostTransactions/writers && pace.Wait(running) == nil; n++ {
				if err := l.change(ctx, outbox, random); err != nil && !errors.Is(err, errRollBack) {
					return err
				}
			}
			return nil
		})
	}
	halt := sync.OnceFunc(func() {
		cancel()
		assert.NoError(l.t, group.Wait())
	})
	l.t.Cleanup(halt)
	return func() int {
		halt()
		return l.Committed()
	}
}

func (l *Ledger) change(ctx context.Context, outbox *core.Writer, random *rand.Rand) error {
	e := core.Event{Type: "Changed", AggregateType: "ACCOUNT", AggregateID: strconv.Itoa(random.IntN(accounts))}
	return pgx.BeginFunc(ctx, l.pool, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `INSERT INTO account VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET version = account.version + 1
			RETURNING version`, e.AggregateID).Scan(&e.AggregateVersion)
		if err == nil {
			err = outbox.Enqueue(ctx, core.Pgx(tx), e)
		}
		// Transactions overlap, so they commit in another order than they enqueued.
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		if err == nil && random.IntN(10) == 0 {
			return errRollBack
		}
		return err
	})
}

// Consume runs an instance of the consumer on each source until the test ends.
func (l *Ledger) Consume(sources ...inbox.Source) {
	l.t.Helper()
	for _, source := range sources {
		config := inbox.Config{Name: "ledger", Workers: 2, BatchSize: 50, Logger: testenv.Logger(l.t)}
		consumer, err := inbox.New(inbox.Pgx(l.pool), config, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, `INSERT INTO effect (account, version) VALUES ($1, $2)`, e.AggregateID, e.AggregateVersion)
			return err
		})
		require.NoError(l.t, err)
		done := make(chan error, 1)
		go func() { done <- consumer.Run(l.t.Context(), source) }()
		l.t.Cleanup(func() { assert.NoError(l.t, <-done) })
	}
}

// AwaitMore waits until the consumer is n events past what has been committed so far.
func (l *Ledger) AwaitMore(n int) {
	l.t.Helper()
	want := l.Committed() + n
	// Patience is for each step, since the backlog grows with a server's time to restart.
	for have := -1; have < want; {
		before := have
		testenv.Eventually(l.t, fmt.Sprintf("more than %d of %d effects", before, want), func() bool {
			have = l.Count(`SELECT count(*) FROM effect`)
			return have > before
		})
	}
}

// RequireExact waits for the consumer, once the writers have stopped. Each
// account's effects must then be its versions, once each and in order.
func (l *Ledger) RequireExact() {
	l.t.Helper()
	l.AwaitMore(0)
	require.Zero(l.t, l.Count(`SELECT count(*) FROM account a
		FULL JOIN (SELECT account AS id, array_agg(version ORDER BY n) AS versions FROM effect GROUP BY account) e USING (id)
		WHERE e.versions IS DISTINCT FROM ARRAY(SELECT generate_series(1, a.version))`), "accounts with wrong effects")
	l.t.Logf("%d events took effect; %d duplicates were absorbed",
		l.Committed(), l.Count(`SELECT sum(duplicate_count)::bigint FROM postern.inbox_event`))
}

// Count runs a query for one number.
func (l *Ledger) Count(sql string, args ...any) (n int) {
	l.t.Helper()
	require.NoError(l.t, l.pool.QueryRow(l.t.Context(), sql, args...).Scan(&n))
	return n
}

// Committed returns how many events the writers have committed so far.
func (l *Ledger) Committed() int {
	l.t.Helper()
	return l.Count(`SELECT coalesce(sum(version), 0)::bigint FROM account`)
}
