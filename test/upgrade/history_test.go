package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFormat1WritesHistoriesWithItsOwnGrants(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	current.cli(t, s.Owner, "migrate")
	old := format1.start(t, s.roles)
	s.fail("kill", "a1")
	old.expect("", serve("main"))
	old.expect("stored", put("main", "a1"))
	old.expect("dead", deliver("plain", "a1"))
	s.awaitOutbox("main", "a1=DEAD")
	s.exec(`DELETE FROM fault`)
	s.repair(format1, "retry --id a1")
	s.awaitOutbox("main", "")
	s.repair(format1, "replay --id a1")
	s.await("3", `SELECT attempt_count FROM postern.outbox_event`)
	s.repair(format1, "inbox retry --consumer plain --id a1")
	s.awaitEffects("plain", "a1")

	trace := current.cli(t, s.Owner, "trace", "a1")
	for _, want := range []string{
		`route main.* dead .*(?s:.*)operation 1 +retry(?s:.*) published (?s:.*)operation 2 +replay(?s:.*) published +attempts: 3`,
		`consumer plain.* dead .*(?s:.*)operation 3 +retry(?s:.*) processed +attempts: 2`,
	} {
		require.Regexp(t, want, trace)
	}
}
