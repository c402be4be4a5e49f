package app

import (
	"context"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/examples/quote-to-order/gateway"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/posterntest"
)

// fixture is the order service with a flaky gateway, and no broker or process engine.
type fixture struct {
	*orders
	db      *posterntest.DB
	gateway *gateway.Gateway
}

// ordered returns a service that has been sent one accepted quote.
func ordered(t *testing.T, cents int64) fixture {
	t.Parallel()
	f := fixture{db: posterntest.New(t, posterntest.Config{Setup: orderTables}), gateway: &gateway.Gateway{Flaky: true}}
	server := httptest.NewServer(f.gateway)
	t.Cleanup(server.Close)
	var err error
	f.orders, err = newOrders(sqlx.NewDb(f.db.SQL, "pgx"), Config{DatabaseURL: f.db.URL, GatewayURL: server.URL, PaymentTerm: time.Hour},
		core.Send(func(context.Context, *core.Message) error { return nil }))
	require.NoError(t, err)

	e, err := quoteAccepted.Event(Quote{ID: "Q-1", Customer: "Initech", Cents: cents}, core.Event{Tenant: "acme", AggregateID: "Q-1"})
	require.NoError(t, err)
	outcome, enqueued := f.db.Deliver(f.consumer, e)
	require.Equal(t, inbox.Processed, outcome)
	enqueued.RequireEnqueued(t, core.Event{Type: "OrderCreated", Tenant: "acme", CausationID: e.ID})
	return f
}

func (f fixture) require(t *testing.T, status string, refunded bool, cents ...int64) {
	t.Helper()
	var orders []bool
	require.NoError(t, f.db.Pool.QueryRow(t.Context(), "SELECT array_agg(status = $1 AND refunded = $2) FROM customer_order", status, refunded).Scan(&orders))
	require.Equal(t, []bool{true}, orders, "there is one order, and it is "+status)
	var moved []int64
	for _, payment := range f.gateway.Payments() {
		moved = append(moved, payment.Cents)
	}
	require.Equal(t, cents, moved)
}

func TestAnOrderIsChargedOnceAndNeverTimesOut(t *testing.T) {
	f := ordered(t, 9900)
	require.NoError(t, f.db.RunUntilIdle(f.parts))
	f.db.MakeTimersDue(time.Hour)
	require.NoError(t, f.db.DeliverAgain(f.parts))
	f.require(t, "PAID", false, 9900)
	f.db.Enqueued().RequireEnqueued(t, core.Event{AggregateType: "WORKFLOW"})
}

func TestADeclinedOrderIsGivenUp(t *testing.T) {
	f := ordered(t, gateway.Limit+1)
	require.NoError(t, f.db.RunUntilIdle(f.parts))
	f.db.MakeTimersDue(time.Hour)
	require.NoError(t, f.db.RunUntilIdle(f.parts))
	f.require(t, "DECLINED", false)
}

func TestAnUnpaidOrderTimesOutAndALatePaymentIsRefunded(t *testing.T) {
	f := ordered(t, 9900)
	f.db.MakeTimersDue(time.Hour)
	// The gateway fails the first try, so the timeout comes before the payment is known.
	require.NoError(t, f.db.RunUntilIdle(f.parts))
	f.require(t, "OVERDUE", true, 9900, -9900)
}
