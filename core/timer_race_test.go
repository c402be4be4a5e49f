package core_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var (
	raceFor  = flag.Duration("timers.for", 2*time.Second, "how long TestCancelsAndMovesRaceDueTimes goes on")
	raceSeed = flag.Uint64("timers.seed", 1, "its seed")
)

// racer is one timer, and what its owner was told.
type racer struct {
	id        string
	notBefore time.Time
	cancelled bool
}

// race is the timers of many writers, and when each route first got each.
type race struct {
	*rig
	writer *core.Writer

	mu      sync.Mutex
	racers  []*racer
	sent    map[[2]string]time.Time
	answers map[string]int
}

func (c *race) publish(_ context.Context, batch []*core.Message) []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range batch {
		if at := [2]string{m.Route, m.ID}; c.sent[at].IsZero() {
			c.sent[at] = time.Now()
		}
	}
	return make([]error, len(batch))
}

var errUndo = errors.New("roll back")

// change cancels or moves a timer, in a transaction that may linger or roll back.
func (c *race) change(random *rand.Rand, x *racer) {
	ctx, level := c.t.Context(), []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}[random.IntN(3)]
	action, undo, linger := []string{"cancel", "move"}[random.IntN(2)], random.IntN(5) == 0, time.Duration(random.IntN(15))*time.Millisecond
	at := time.Now().Add(time.Duration(random.IntN(900)-100) * time.Millisecond).Truncate(time.Microsecond)
	var won bool
	err := core.BeginTxFunc(ctx, c.Pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) (err error) {
		if _, err := tx.Exec(ctx, "SELECT pg_sleep($1)", linger.Seconds()); err != nil { // The snapshot ages.
			return err
		}
		if action == "cancel" {
			won, err = c.writer.Cancel(ctx, core.Pgx(tx), x.id)
		} else {
			won, err = c.writer.Reschedule(ctx, core.Pgx(tx), x.id, at)
		}
		if testenv.Sleep(ctx, linger); err == nil && undo {
			return errUndo
		}
		return err
	})
	outcome := fmt.Sprint(action, " ", won)
	switch {
	case errors.Is(err, errUndo) || pg.SQLState(err) == "40001":
		outcome = "rolled back"
	case !assert.NoError(c.t, err) || !won:
	case action == "cancel":
		x.cancelled = true
	default:
		assert.False(c.t, x.cancelled, "%s was moved after its cancel", x.id)
		x.notBefore = at
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[outcome]++
}

// write sets timers, and changes each at about the time when it falls due.
func (c *race) write(name string, random *rand.Rand, until time.Time) {
	for n := 0; n == 0 || time.Now().Before(until); n++ {
		events, racers := make([]core.Event, 8), make([]*racer, 8)
		for i := range events {
			due := time.Now().Add(time.Duration(20+random.IntN(150)) * time.Millisecond).Truncate(time.Microsecond)
			racers[i] = &racer{id: fmt.Sprint(name, "/", n, "/", i), notBefore: due}
			events[i] = core.Event{ID: racers[i].id, Type: "T", Key: fmt.Sprint(random.IntN(20)), AvailableAt: due}
		}
		assert.NoError(c.t, core.BeginFunc(c.t.Context(), c.Pool, func(tx pgx.Tx) error { return c.writer.Enqueue(c.t.Context(), core.Pgx(tx), events...) }))
		for range 14 {
			c.change(random, racers[random.IntN(len(racers))])
		}
		c.mu.Lock()
		c.racers = append(c.racers, racers...)
		c.mu.Unlock()
	}
}

func TestCancelsAndMovesRaceDueTimes(t *testing.T) {
	t.Parallel()
	const writers = 8
	c := &race{rig: newRig(t), sent: map[[2]string]time.Time{}, answers: map[string]int{}}
	c.Pool = inboxtest.Pool(t, c.URL, writers)
	var cfg core.RelayConfig
	for _, name := range []string{"a", "b", "c"} {
		cfg.Routes = append(cfg.Routes, core.Route{Name: name, Transport: core.TransportFunc(c.publish)})
	}
	c.writer = writerFor(t, "", cfg.Routes...)
	stops := []func(){c.StartRelay(cfg), c.StartRelay(cfg), c.StartRelay(cfg)}
	c.awaitCount(3, "outbox_route WHERE holder IS NOT NULL")

	until := time.Now().Add(*raceFor)
	var wg sync.WaitGroup
	for i := range uint64(writers) {
		wg.Go(func() { c.write(fmt.Sprint(i), rand.New(rand.NewPCG(*raceSeed, i)), until) })
	}
	for i := 0; testenv.Sleep(t.Context(), 1500*time.Millisecond) && time.Now().Before(until); i = (i + 1) % len(stops) {
		stops[i]()
		stops[i] = c.StartRelay(cfg)
	}
	wg.Wait()
	c.awaitCount(0, "outbox_event WHERE status NOT IN ('PUBLISHED', 'CANCELLED')")
	c.awaitCount(0, "outbox_timer_change")
	c.awaitCount(0, "outbox_parked")

	c.mu.Lock()
	defer c.mu.Unlock()
	cancelled := 0
	for _, x := range c.racers {
		for _, route := range cfg.Routes {
			at, sent := c.sent[[2]string{route.Name, x.id}]
			require.Equal(t, !x.cancelled, sent, "whether %s was sent on %s", x.id, route.Name)
			if sent {
				require.False(t, at.Before(x.notBefore), "%s was sent %s early", x.id, x.notBefore.Sub(at))
			} else {
				cancelled++
			}
		}
	}
	require.Equal(t, cancelled, c.count("outbox_event WHERE status = 'CANCELLED'"))
	require.Positive(t, cancelled)
	t.Logf("%d timers: %v", len(c.racers), c.answers)
}
