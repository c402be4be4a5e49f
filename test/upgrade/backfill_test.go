package main

import "testing"

func TestBackfillTakesARouteFromFormat1(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	old := format1.start(t, s.roles)
	old.expect("stored", put("main", "a1", "b1", "b2", "c1"))
	old.expect("", serve("main"))
	s.awaitEffects("main", "a1 b1 b2 c1")
	s.fail("kill", "a2")
	old.expect("stored", put("search", "d1", "a2", "a3"))
	old.expect("", serve("main", "search"))
	s.awaitOutbox("search", "a2=DEAD a3=HELD")
	s.exec(`DELETE FROM fault`)

	current.cli(t, s.Owner, "migrate")
	s.grant(current)
	s.repair(current, "route backfill search --from main --yes")
	old.expect("stored", put("search", "a4", "b3"))
	old.expect("stored", put("main", "c2"))
	s.awaitEffects("search", "a1 a2 a3 a4 b1 b2 b3 c1 d1")
	s.awaitEffects("main", "a1 b1 b2 c1 c2")
	s.awaitOutbox("search", "")
}
