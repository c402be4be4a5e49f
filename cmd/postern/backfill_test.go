package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestReplayOnANewRouteLeadsToItsBackfill(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("orders", "a1", "b1", "c1")
	s := shellOn(t, r.URL)
	const hint = "postern route backfill --from orders --reason WHY -- search"
	assert.Contains(t, s.exits(1, "replay", "--route", "search", "--reason", "x", "--yes"), hint)
	assert.Contains(t, s.ok("route backfill search --from orders --dry-run"), `There was no route "search"`)
	r.Enqueue(r.Routes("orders", "search"), opstest.Event("a2"))
	assert.Contains(t, s.exits(1, "replay", "--route", "search", "--reason", "x", "--yes"), hint)
	assert.Contains(t, s.ok("replay --route orders --reason x --yes"), "0 events match")

	s.exits(2, "route", "backfill", "search", "--reason", "x")
	assert.Contains(t, s.exits(1, "route", "backfill", "search", "--from", "orders", "--reason", "x"), "add --yes")
	assert.Contains(t, s.ok("route backfill search --from orders --tenant Acme --reason x --yes"), "did you mean: --tenant acme")
	assert.Contains(t, s.ok("route backfill search --from orders --aggregate a --reason x --yes"), "backfill: 1 event. Recorded as operation 1.")
	s.ok("route backfill search --from orders --id b1 --keep-topics --reason x --yes")
	s.ok("route backfill search --from orders --to-topic index --reason x --yes")
	assert.Equal(t, "a1 search, a2 search, b1 orders, c1 index", testenv.Value[string](t, r.URL,
		`SELECT string_agg(id || ' ' || topic, ', ' ORDER BY position) FROM postern.outbox WHERE route = 'search'`))
	assert.Contains(t, s.ok("operations show 3"), "events of route orders to search, as topic index")
}
