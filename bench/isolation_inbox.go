package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const conflictSQL = `DO $$ BEGIN RAISE serialization_failure; END $$`

func init() {
	register(scenario{name: "isolation/inbox", systems: besideAlone(stuckKeys), targets: []target{keepsRate}})
}

// stuckKeys measures a consumer's healthy messages, which come after the backlogs of two
// keys that never succeed. All are of one lane.
func stuckKeys(r *run, troubled bool) {
	b := inboxBacklog(r)
	url, pool := inboxJob{}.database(r)
	stuck := backlog{keys: 2, edit: func(i int, m *core.Message) {
		m.AggregateID = []string{"unavailable", "conflict"}[i%2]
		asTrouble(m, m.Tenant)
	}}
	if troubled {
		stuck.events = 2 * r.size(100_000)
	}
	source := sourceOf(slices.Concat(stuck.received(), b.received()))

	t := newTally(b, true)
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "bench", Logger: slog.New(slog.DiscardHandler)},
		func(ctx context.Context, tx pgx.Tx, e core.Event) (err error) {
			switch strings.TrimPrefix(e.AggregateID, troublePrefix) {
			case "unavailable":
				return core.Unavailable(errors.New("unavailable for the benchmark"))
			case "conflict":
				_, err = tx.Exec(ctx, conflictSQL)
			default:
				if _, err = tx.Exec(ctx, quoteUpsertSQL, e.Key); err == nil {
					t.arrived(e.ID, e.Payload)
				}
			}
			return err
		})
	r.must(err)

	var acknowledged atomic.Int64
	began := time.Now()
	r.background(func(ctx context.Context) error {
		delivered := 0
		return consumer.Run(ctx, inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
			return source.Consume(ctx, func(ctx context.Context, m inbox.Message, _ func()) error {
				if delivered++; delivered > stuck.events {
					t.start()
				}
				return deliver(ctx, m, func() { acknowledged.Add(1) })
			})
		}))
	})
	r.until("the first healthy message", func() bool { return t.progress(r) > 0 })
	r.report(float64(b.events)/t.wait(r).Seconds(), "events/s")
	if troubled {
		r.measure("set-aside", t.began.Sub(began).Seconds(), "s")
	}

	testenv.Eventually(r, "every message to be acknowledged", func() bool { return acknowledged.Load() == int64(stuck.events+b.events) })
	r.expectUpserts(url, b.events)
	if parked := testenv.Value[int](r, url, "SELECT count(*) FROM postern.inbox_parked"); parked != stuck.events {
		r.Fatalf("%d of %d stuck messages are parked", parked, stuck.events)
	}
}
