package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// traffic gives a process a little of each kind of work, and waits for its effects.
func (s *shop) traffic(p *process, n int) {
	s.t.Helper()
	id := func(key string) string { return fmt.Sprint(key, n) }
	p.expect("stored", put("main", id("a")))
	p.expect("stored", request{Route: "main", Enqueue: []core.Event{{Type: "T", Key: "k"}, {Type: "T", Key: "k"}}})
	p.expect("duplicate", put("main", id("a")))
	p.expect("stored", start(id("w")))
	p.expect(p.ask(command(id("key"), "")), command(id("key"), ""))

	p.expect("processed", deliver("guarded", id("a")))
	p.expect("processed processed processed", deliver("batched", id("a"), id("b"), id("c")))
	s.fail("kill", id("d")+"!")
	p.expect("processed dead", deliver("plain", id("a"), id("d")+"!"))
	p.expect("duplicate held", deliver("plain", id("a"), id("d")))
	p.expect("conflict", reusing(id("a")))
	s.repair(format1, "inbox discard --consumer plain --id "+id("d")+"!")
	s.await(fmt.Sprint(10*n), `SELECT count(*) FROM effect`)
}

func TestFormat1RunsOnThroughEachStepAndBesideThisRelease(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	old := format1.start(t, s.roles)
	old.expect("", serve("main", "workflow"))
	scripts, err := migrations.Scripts("")
	require.NoError(t, err)
	round := 1
	s.traffic(old, round)
	for _, script := range scripts[8:] {
		t.Log("applying", script.Name)
		statements := []string{script.SQL}
		if script.OutsideTransaction {
			statements = strings.Split(strings.TrimSpace(script.SQL), ";\n")
		}
		for _, statement := range statements {
			s.exec(statement)
		}
		round++
		s.traffic(old, round)
	}
	require.NotContains(t, format1.cli(t, s.Owner, "migrate"), "Applied")

	s.grant(current)
	next := current.start(t, s.roles)
	next.expect("", serve("main", "workflow"))
	for _, p := range []*process{next, old, next} {
		round++
		s.traffic(p, round)
	}
	old.expect("duplicate", deliver("plain", fmt.Sprint("a", round)))
	old.stop()
	s.traffic(next, round+1)
}

func TestThePauseOfALaneSaysThatFormat1StopsWholly(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	current.cli(t, s.Owner, "migrate")
	s.grant(current)
	pause := func(consumer string) string {
		return current.cli(t, s.operator, "pause", "--consumer", consumer, "--tenant", "other", "--reason", "a test")
	}
	old, next := format1.start(t, s.roles), current.start(t, s.roles)
	next.expect("processed", deliver("batched", "a1"))
	require.NotContains(t, pause("batched")+current.cli(t, s.operator, "status"), "format 1")

	old.expect("processed", deliver("plain", "a1"))
	next.expect("processed", deliver("plain", "a2"))
	require.Contains(t, pause("plain"), "runs format 1")
	require.Contains(t, current.cli(t, s.operator, "status"), `An instance of the consumer "plain" handles nothing`)
}

func TestThisReleaseNamesWhatAnUpgradeLeftOut(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	clean := func() string {
		out, err := exec.CommandContext(t.Context(), string(current)+"/postern", "retention", "--database-url", s.operator).CombinedOutput()
		require.Error(t, err)
		return string(out)
	}
	require.Contains(t, clean(), "run: postern migrate")
	current.cli(t, s.Owner, "migrate")
	require.Contains(t, clean(), "postern migrate grants")
}

// A migration that reads or rewrites a large table under its lock stops the writers.
func TestNoTransactionOfTheUpgradeReadsALargeTable(t *testing.T) {
	t.Parallel()
	const rows = 3000
	s := newShop(t)
	s.exec(fmt.Sprintf(`SELECT postern.enqueue('main', 't', 'T', ''), postern.claim_command('t', i::text, 'T', '', true, 60),
			postern.record_command(i::text, 'r', 't', 'START_PROCESS', i::text, 'p', '', NULL, NULL),
			postern.inbox_admit(ROW('c', 's', i, 'T', NULL, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::postern.inbox_arrival, false, false, '0')
		FROM generate_series(1, %d) i;
		INSERT INTO postern.inbox_consumer VALUES ('c', now()); ANALYZE`, rows))
	scripts, err := migrations.Scripts("")
	require.NoError(t, err)
	for _, script := range scripts[8:] {
		if script.OutsideTransaction {
			for statement := range strings.SplitSeq(strings.TrimSpace(script.SQL), ";\n") {
				s.exec(statement)
			}
			continue
		}
		s.exec(script.SQL + `CREATE TABLE reading AS SELECT sum(pg_stat_get_xact_tuples_returned(oid)) AS n
			FROM pg_class WHERE relnamespace = 'postern'::regnamespace`)
		require.Less(t, testenv.Value[int](t, s.Owner, `SELECT n::integer FROM reading`), rows/10, script.Name)
		s.exec(`DROP TABLE reading`)
	}
}

func TestFormat1TakesNothingThatAnEffectHasCalledFor(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	current.cli(t, s.Owner, "migrate") // Every role keeps the grants of format 1.
	old := format1.start(t, s.roles)
	s.fail("kill", "a1", "b1")
	old.expect("dead dead", deliver("plain", "a1", "b1"))
	s.exec(`DELETE FROM fault; UPDATE postern.inbox_event SET calls = '{"unanswered": true}' WHERE event_id = 'a1'`)
	s.repair(format1, "inbox retry --consumer plain --id a1 --id b1")
	s.await("a1 needs_effect", `SELECT string_agg(event_id || ' ' || last_error_code, ', ') FROM postern.inbox_parked`)
	s.awaitEffects("plain", "b1")
}
