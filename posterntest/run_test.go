package posterntest_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/service"
)

var accepted = core.Event{Type: "QuoteAccepted", AggregateID: "Q-1"}

func TestUnpaidOrderIsCancelled(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	shop := newShop(t, db)

	db.Deliver(shop.consumer, core.Event{Type: "QuoteAccepted", AggregateID: "Q-1"})
	require.NoError(t, db.RunUntilIdle(shop.Config))
	require.Equal(t, []string{"Q-1 OPEN"}, shop.orders())

	db.MakeTimersDue(24 * time.Hour)
	require.NoError(t, db.RunUntilIdle(shop.Config))
	require.NoError(t, db.DeliverAgain(shop.Config))
	require.Equal(t, []string{"Q-1 OPEN Remind Cancel"}, shop.orders())
}

func TestMakeTimersDueLeavesLaterOnesAndTakesDeferredMessages(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	shop := newShop(t, db)
	shop.fault = func(core.Event) error { return core.Deferred(errors.New("not yet"), time.Now().Add(time.Minute)) }
	outcome, enqueued := db.Deliver(shop.consumer, accepted)
	require.Equal(t, inbox.Scheduled, outcome)
	require.Empty(t, enqueued)

	shop.fault = nil
	for _, step := range []struct {
		within time.Duration
		want   []string
	}{{time.Second, []string{}}, {time.Minute, []string{"Q-1 OPEN"}}, {2 * time.Hour, []string{"Q-1 OPEN Remind"}}} {
		db.MakeTimersDue(step.within)
		require.NoError(t, db.RunUntilIdle(shop.Config))
		require.Equal(t, step.want, shop.orders())
	}
}

func TestFailuresAreRetriedAtOnceAndEverythingComesTwice(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	var sends, handlings atomic.Int32
	shop := newShop(t, db, core.Route{
		Name: "mail", Match: core.Type("OrderCreated"), Retry: core.RetryPolicy{Backoff: []time.Duration{time.Hour}},
		Transport: core.Send(func(context.Context, *core.Message) error {
			if sends.Add(1) <= 2 {
				return core.Retryable(errors.New("busy"))
			}
			return nil
		}),
	})
	shop.fault = func(e core.Event) error {
		if e.Type == accepted.Type && handlings.Add(1) <= 4 {
			return errors.New("flaky")
		}
		return nil
	}
	outcome, _ := db.Deliver(shop.consumer, accepted)
	require.Equal(t, inbox.Failed, outcome)
	require.NoError(t, db.RunUntilIdle(shop.Config))
	require.EqualValues(t, 3, sends.Load())

	require.NoError(t, db.DeliverAgain(shop.Config))
	require.EqualValues(t, 4, sends.Load())
	require.Equal(t, []string{"Q-1 OPEN"}, shop.orders())
	var repeats []int
	require.NoError(t, db.Pool.QueryRow(t.Context(), `SELECT array_agg(duplicate_count) FROM postern.inbox_event`).Scan(&repeats))
	require.Equal(t, []int{1, 1}, repeats)
}

func TestWhatDoesNotGetThroughIsAnError(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	shop := newShop(t, db)
	db.Deliver(shop.consumer, accepted)
	require.Regexp(t, `OrderCreated \S+ is HELD for consumer "orders"`, db.RunUntilIdle(service.Config{Relays: shop.Relays}))

	shop.fault = func(core.Event) error { return errors.New("a bug") }
	require.Regexp(t, `is FAILED for consumer "orders": a bug`, db.RunUntilIdle(shop.Config))
	shop.fault = func(core.Event) error { return core.Permanent(errors.New("hopeless")) }
	require.Regexp(t, `is DEAD for consumer "orders": hopeless`, db.RunUntilIdle(shop.Config))

	require.ErrorContains(t, posterntest.New(t, posterntest.Config{}).RunUntilIdle(shop.Config), "no relay of the service uses this database")
}

func TestTimeoutEndsSlowRetries(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Timeout: 3 * time.Second})
	shop := newShop(t, db)
	shop.fault = func(core.Event) error { return core.Unavailable(errors.New("the gateway is down")) }
	shop.enqueue(accepted)
	began := time.Now()
	require.Error(t, db.RunUntilIdle(shop.Config))
	require.Less(t, time.Since(began), testenv.Patience)
}

func TestDeliverWaitsForAnEffect(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{})
	shop := newShop(t, db)
	effect, err := inbox.NewEffect(inbox.Pgx(db.Pool), inbox.Config{Name: "charges"}, inbox.Effect[pgx.Tx, int]{
		Call: func(context.Context, string, core.Event) (int, error) {
			return 0, core.Permanent(errors.New("declined"))
		},
		Record: func(context.Context, pgx.Tx, core.Event, int) error { return nil },
		GiveUp: func(ctx context.Context, tx pgx.Tx, _ core.Event, _ error) error {
			return shop.outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "PaymentDeclined"})
		},
	})
	require.NoError(t, err)
	outcome, enqueued := db.Deliver(effect, accepted)
	require.Equal(t, inbox.GivenUp, outcome)
	enqueued.RequireEnqueued(t, core.Event{Type: "PaymentDeclined"})
}

func TestAMisspeltConsumerIsAnError(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	shop := newShop(t, db, core.Route{Name: "audit", Transport: inbox.Local("audti")})
	db.Deliver(shop.consumer, accepted)
	require.Regexp(t, `route "audit" stays unavailable: .*"audti"`, db.RunUntilIdle(shop.Config))
}

func TestTimersFallDueAsTheyWouldInTime(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{})
	var sent []string
	shop := newShop(t, db, core.Route{Name: "mail", Match: core.Type("Offer"), Transport: core.Send(func(context.Context, *core.Message) error {
		return core.Deferred(errors.New("tomorrow"), time.Now().Add(20*time.Hour))
	})})
	in := func(hours int) time.Time { return time.Now().Add(time.Duration(hours) * time.Hour) }
	shop.also = func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if sent = append(sent, e.ID); e.ID != "first" {
			return nil
		}
		_, cancelErr := shop.outbox.Cancel(ctx, core.Pgx(tx), "cancelled")
		_, laterErr := shop.outbox.Reschedule(ctx, core.Pgx(tx), "moved", in(48))
		return errors.Join(cancelErr, laterErr)
	}
	shop.enqueue(core.Event{ID: "offer", Type: "Offer", ExpiresAt: in(6)})
	require.NoError(t, db.RunUntilIdle(shop.Config))
	shop.enqueue(
		core.Event{ID: "last", Type: "T", AvailableAt: in(9), ExpiresAt: in(10)},
		core.Event{ID: "cancelled", Type: "T", AvailableAt: in(2)},
		core.Event{ID: "moved", Type: "T", AvailableAt: in(3)},
		core.Event{ID: "first", Type: "T", AvailableAt: in(1)})
	db.MakeTimersDue(24 * time.Hour)
	require.NoError(t, db.RunUntilIdle(shop.Config))
	require.NoError(t, db.DeliverAgain(shop.Config))
	require.Equal(t, []string{"offer", "first", "last"}, sent)
	require.Equal(t, []string{"offer"},
		testenv.Value[[]string](t, db.URL, `SELECT array_agg(id ORDER BY id) FROM postern.outbox_event WHERE status = 'EXPIRED'`))
}

func TestWhatHappensDuringTheStopIsFollowedUp(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: tables})
	shop := newShop(t, db)
	// The relay's last words stand in for a retry that falls due just then.
	late := sync.OnceFunc(func() { shop.enqueue(accepted) })
	relay, err := core.NewRelay(db.URL, core.RelayConfig{
		Routes: []core.Route{{Name: "orders", Transport: inbox.Local("orders")}},
		Logger: slog.New(slog.NewTextHandler(onLine{"lease=released", late}, nil)),
	})
	require.NoError(t, err)
	shop.Relays = []*core.Relay{relay}
	require.NoError(t, db.RunUntilIdle(shop.Config))
	require.Equal(t, []string{"Q-1 OPEN"}, shop.orders())
}

// onLine calls a function when a text is logged.
type onLine struct {
	text string
	call func()
}

func (o onLine) Write(line []byte) (int, error) {
	if strings.Contains(string(line), o.text) {
		o.call()
	}
	return len(line), nil
}

func TestDeliverGivesATombstoneNoPayload(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{})
	shop, payload := newShop(t, db), []byte("unset")
	shop.fault = func(e core.Event) error { payload = e.Payload; return nil }
	db.Deliver(shop.consumer, core.Event{Type: "Gone", AggregateID: "Q-1", ContentType: core.Tombstone})
	require.Nil(t, payload)
}

func TestTheKitWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Server: testenv.ViaPgBouncer(t, testenv.PostgresURL(t)), Setup: tables})
	shop := newShop(t, db)
	shop.enqueue(accepted, core.Event{Type: "QuoteAccepted", AggregateID: "Q-2"})
	require.NoError(t, db.RunUntilIdle(shop.Config))
	require.Equal(t, []string{"Q-1 OPEN", "Q-2 OPEN"}, shop.orders())
}
