package main

import (
	"fmt"

	"github.com/google/uuid"

	"github.com/postern/postern/core"
	"github.com/postern/postern/ops"
)

func init() {
	fast := target{absolute: true, atLeast: 50_000}
	register(scenario{name: "backfill", targets: []target{fast}, systems: systems{postern: backfill(100_000, nil)}})
	register(scenario{name: "backfill/ten-times", targets: []target{{atLeast: 0.8, baseline: "backfill"}}, systems: systems{postern: backfill(1_000_000, nil)}})
	register(scenario{name: "backfill/match", systems: systems{postern: backfill(100_000, core.Type("QuoteAccepted"))}})
}

// backfill times the count, the copying and the ordering of a history whose event,
// aggregate and correlation ids are random. A tenth of its keys have a live event waiting.
func backfill(events int, match func(core.Event) bool) func(*run) {
	return func(r *run) {
		random := func(kind string, n int) string { return uuid.NewSHA1(uuid.Nil, fmt.Append(nil, kind, n)).String() }
		history, url := r.size(events), r.database()
		keys := max(history/10, 1)
		r.seedPostern(url, backlog{events: history + keys/10, edit: func(i int, m *core.Message) {
			m.ID, m.AggregateID, m.CorrelationID = random("event", i), random("aggregate", i%keys), random("chain", i)
			if m.Key = m.Tenant + ":" + m.AggregateID; i >= history {
				m.Route = "new"
			}
		}})
		r.exec(url, "VACUUM ANALYZE postern.outbox", "CHECKPOINT")
		c := opsClient(r, url)
		r.timed(history, func() {
			result, err := c.Backfill(r.ctx, ops.Backfill{
				Route: core.Route{Name: "new", Match: match}, From: benchRoute,
				Audit: ops.Audit{Actor: "bench", Reason: "a new route"}, Confirm: func(ops.Result) bool { return true },
			})
			r.must(err)
			if result.Changed != int64(history) {
				r.Fatalf("%d of %d events were copied", result.Changed, history)
			}
		})
	}
}
