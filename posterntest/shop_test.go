package posterntest_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/service"
)

const tables = `CREATE TABLE orders (quote text, status text)`

// shop is a service under test. A quote becomes an order, which is cancelled after a day.
type shop struct {
	service.Config
	t        *testing.T
	db       *posterntest.DB
	outbox   *core.Writer
	consumer *inbox.Consumer
	// fault, if set, may fail an event in the handler's place.
	fault func(core.Event) error
	// also, if set, runs in the handler's transaction.
	also func(context.Context, pgx.Tx, core.Event) error
}

func newShop(t *testing.T, db *posterntest.DB, routes ...core.Route) *shop {
	s := &shop{t: t, db: db}
	routes = append(routes, core.Route{Name: "orders", Transport: inbox.Local("orders")})
	relay, err := core.NewRelay(db.URL, core.RelayConfig{Routes: routes, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	s.outbox, err = core.NewWriter(core.WriterConfig{Source: "shop", Routes: append(routes, core.Route{Name: "unserved", Match: core.Type("OrderCreated")})})
	require.NoError(t, err)
	s.consumer, err = inbox.New(inbox.Pgx(db.Pool), inbox.Config{Name: "orders", Logger: testenv.Logger(t)}, s.handle)
	require.NoError(t, err)
	s.Config = service.Config{Relays: []*core.Relay{relay}, Consumers: service.Consumers{s.consumer: nil}}
	return s
}

func (s *shop) handle(ctx context.Context, tx pgx.Tx, e core.Event) (err error) {
	if s.fault != nil {
		if err := s.fault(e); err != nil {
			return err
		}
	}
	if s.also != nil {
		if err := s.also(ctx, tx, e); err != nil {
			return err
		}
	}
	switch e.Type {
	case "QuoteAccepted":
		if _, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1, 'OPEN')`, e.AggregateID); err != nil {
			return err
		}
		return s.outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "OrderCreated", AggregateID: e.AggregateID},
			core.Event{Type: "Cancel", AggregateID: e.AggregateID, AvailableAt: time.Now().Add(24 * time.Hour)},
			core.Event{Type: "Remind", AggregateID: e.AggregateID, AvailableAt: time.Now().Add(time.Hour)})
	case "Remind", "Cancel":
		_, err = tx.Exec(ctx, `UPDATE orders SET status = status || ' ' || $2 WHERE quote = $1`, e.AggregateID, e.Type)
	}
	return err
}

func (s *shop) accept(w http.ResponseWriter, r *http.Request) {
	tx, _ := idempotency.TxFrom[pgx.Tx](r.Context())
	if s.outbox.Enqueue(r.Context(), core.Pgx(tx), core.Event{Type: "QuoteAccepted", AggregateID: "Q-1"}) != nil || r.URL.Query().Has("refuse") {
		w.WriteHeader(http.StatusConflict)
	}
}

func (s *shop) enqueue(events ...core.Event) {
	ctx := s.t.Context()
	require.NoError(s.t, core.BeginFunc(ctx, s.db.Pool, func(tx pgx.Tx) error { return s.outbox.Enqueue(ctx, core.Pgx(tx), events...) }))
}

func (s *shop) orders() (orders []string) {
	require.NoError(s.t, s.db.Pool.QueryRow(s.t.Context(), `SELECT ARRAY(SELECT quote || ' ' || status FROM orders ORDER BY 1)`).Scan(&orders))
	return orders
}
