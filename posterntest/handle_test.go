package posterntest_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/posterntest"
)

func TestAcceptedQuoteBecomesAnOrder(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	shop := newShop(t, db)

	enqueued, err := posterntest.Handle(db, inbox.Pgx(db.Pool), shop.handle, core.Event{Type: "QuoteAccepted", AggregateID: "Q-1"})
	require.NoError(t, err)
	enqueued.RequireEnqueued(t, core.Event{Type: "OrderCreated", AggregateID: "Q-1"})
	enqueued.RequireNotEnqueued(t, core.Event{Type: "QuoteAccepted"})
	require.Equal(t, []string{"Q-1 OPEN"}, shop.orders())
}

func TestHandleWorksWithEachTransactionAndKeepsEveryField(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Schema: "Our Events"})
	outbox, err := core.NewWriter(core.WriterConfig{Source: "shop", Schema: "Our Events", Routes: []core.Route{{Name: "out"}}})
	require.NoError(t, err)
	sent := core.Event{
		Source: "quotes", Type: "QuoteAccepted", Version: 2, Tenant: "acme", AggregateType: "QUOTE", AggregateID: "Q-1", Key: "k",
		Payload: make([]byte, 1<<20), ContentType: "application/octet-stream", Headers: map[string]string{"region": "eu"},
		CorrelationID: "chain", OccurredAt: time.Now().Truncate(time.Second).UTC(),
	}
	forward := func(ctx context.Context, tx core.Tx, e core.Event) error {
		e.ID = ""
		return outbox.Enqueue(ctx, tx, e)
	}
	check := func(enqueued posterntest.Enqueued, err error) {
		require.NoError(t, err)
		require.Len(t, enqueued, 1, "only this call's")
		assert.Equal(t, "out", enqueued.RequireEnqueued(t, sent).Route)
	}
	check(posterntest.Handle(db, inbox.Pgx(db.Pool), func(ctx context.Context, tx pgx.Tx, e core.Event) error { return forward(ctx, core.Pgx(tx), e) }, sent))
	check(posterntest.Handle(db, inbox.SQL(db.SQL), func(ctx context.Context, tx *sql.Tx, e core.Event) error { return forward(ctx, tx, e) }, sent))
	check(posterntest.Handle(db, inbox.SQLX(sqlx.NewDb(db.SQL, "pgx")), func(ctx context.Context, tx *sqlx.Tx, e core.Event) error { return forward(ctx, tx, e) }, sent))
	require.Len(t, db.Enqueued(), 3)
}

func TestHandleReturnsEachKindOfFailureAndLeavesNothing(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables + `; CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`})
	shop, broken := newShop(t, db), errors.New("broken")
	for want, fail := range map[string]func(context.Context, pgx.Tx) error{
		"broken":      func(context.Context, pgx.Tx) error { return broken },
		"unavailable": func(context.Context, pgx.Tx) error { return core.Unavailable(errors.New("unavailable")) },
		"later":       func(context.Context, pgx.Tx) error { return core.Deferred(errors.New("later"), time.Now()) },
		"panicked":    func(context.Context, pgx.Tx) error { panic("oops") },
		"commit":      func(ctx context.Context, tx pgx.Tx) error { _ = tx.Commit(ctx); return nil },
		"once_n_key": func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO once VALUES (1), (1)`)
			return err
		},
	} {
		enqueued, err := posterntest.Handle(db, inbox.Pgx(db.Pool), func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			assert.NoError(t, shop.handle(ctx, tx, e))
			return fail(ctx, tx)
		}, core.Event{Type: "QuoteAccepted", AggregateID: "Q-1"})
		require.ErrorContains(t, err, want)
		require.Equal(t, want == "broken", errors.Is(err, broken))
		require.Empty(t, enqueued)
	}
	require.Empty(t, shop.orders())
	require.NoError(t, db.RunUntilIdle(shop.Config), "nothing is left parked")

	_, err := posterntest.Handle(db, inbox.Pgx(db.Pool), func(context.Context, pgx.Tx, core.Event) error { return inbox.ErrSkip }, core.Event{Type: "Other"})
	require.ErrorIs(t, err, inbox.ErrSkip)
}

func TestServeIsBehindTheRealMiddleware(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{})
	shop := newShop(t, db)

	request := httptest.NewRequest(http.MethodPost, "/quotes/Q-1/accept", nil)
	response, enqueued := posterntest.Serve(db, idempotency.Pgx(db.Pool), http.HandlerFunc(shop.accept), request)
	require.Equal(t, http.StatusOK, response.Code)
	enqueued.RequireEnqueued(t, core.Event{Type: "QuoteAccepted"})

	request.Header.Set("Idempotency-Key", "1")
	for _, want := range []int{1, 0} {
		response, enqueued = posterntest.Serve(db, db.Pool.Begin, http.HandlerFunc(shop.accept), request)
		require.Len(t, enqueued, want)
	}
	require.Equal(t, "true", response.Header().Get("Idempotent-Replayed"))

	response, enqueued = posterntest.Serve(db, db.Pool.Begin, http.HandlerFunc(shop.accept), httptest.NewRequest(http.MethodPost, "/?refuse", nil))
	require.Equal(t, http.StatusConflict, response.Code)
	require.Empty(t, enqueued, "rolled back")
}
