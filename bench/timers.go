package main

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func init() {
	register(scenario{name: "timers/cancel", targets: []target{{atLeast: 0.8, against: "enqueue"}}, systems: systems{
		postern: amongTimers(func(ctx context.Context, w *core.Writer, tx core.Tx, id string, _ *core.Message) (bool, error) {
			return w.Cancel(ctx, tx, id)
		}),
		"postern-reschedule": amongTimers(func(ctx context.Context, w *core.Writer, tx core.Tx, id string, _ *core.Message) (bool, error) {
			return w.Reschedule(ctx, tx, id, time.Now().Add(time.Hour))
		}),
		"enqueue": amongTimers(func(ctx context.Context, w *core.Writer, tx core.Tx, _ string, m *core.Message) (bool, error) {
			return true, w.Enqueue(ctx, tx, m.Event)
		}),
	}})
}

// timerBase is a database with parked timers, and how many of them runs have used.
type timerBase struct {
	url  string
	used atomic.Int64
}

// amongTimers has 16 writers commit business transactions beside a million parked timers and
// a running relay. Each is given a timer of its own, from anywhere among them, and a new event.
func amongTimers(act func(ctx context.Context, w *core.Writer, tx core.Tx, id string, m *core.Message) (bool, error)) func(*run) {
	return func(r *run) {
		timers := max(r.size(1_000_000), 100_000)
		b := standard.of(timers)
		base := once(r, "timers", func(r *run) *timerBase {
			url, seed, due := r.database(), b, time.Now().AddDate(1, 0, 0)
			seed.edit = func(_ int, m *core.Message) { m.AvailableAt = due }
			r.seedPostern(url, seed)
			stop := r.startPostern(url, core.RelayConfig{Routes: b.routesTo(discard)})
			pool := r.pool(url, 1)
			r.until("the timers to be parked", func() (parked bool) {
				r.must(pool.QueryRow(r.ctx, `SELECT high_water = $1 FROM postern.outbox_route`, timers).Scan(&parked))
				return parked
			})
			stop()
			r.exec(url, quoteTableSQL, "VACUUM ANALYZE", "CHECKPOINT")
			return &timerBase{url: url}
		})
		r.startPostern(base.url, core.RelayConfig{Routes: b.routesTo(discard)})
		outbox, err := core.NewWriter(core.WriterConfig{Source: benchSource, Routes: b.routesTo(nil)})
		r.must(err)
		write := sqlWriter(r.sqlDB("pgx", base.url, writerConnections).BeginTx, func(ctx context.Context, tx *sql.Tx, messages []*core.Message) error {
			const stride = 7_368_787 // A prime, so no timer comes twice.
			id := fmt.Sprintf("%s%012x", idPrefix, eventNumber(messages[0].ID)*stride%timers)
			done, err := act(ctx, outbox, tx, id, messages[0])
			if err == nil && !done {
				return fmt.Errorf("the timer %s no longer waits; raise -scale", id)
			}
			return err
		})
		writeFor := func(d time.Duration) int {
			end, before := time.Now().Add(d), base.used.Load()
			r.parallel(writerConnections, func(int) {
				for more := true; more; more = time.Now().Before(end) {
					n := timers + int(base.used.Add(1))
					r.must(write(r.ctx, b.key(n), []*core.Message{b.message(n)}))
				}
			})
			return int(base.used.Load() - before)
		}
		writeFor(time.Second) // Connects, prepares the statements, and lets the relay take its route.
		m, began := r.startMeter(), time.Now()
		m.finish(writeFor(r.duration(4*time.Second)), time.Since(began))
		testenv.Eventually(r, "the relay to apply every change", func() bool {
			return testenv.Value[bool](r, base.url, "SELECT NOT EXISTS (SELECT FROM postern.outbox_timer_change)")
		})
	}
}
