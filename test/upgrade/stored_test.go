package main

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
)

var (
	largePayload = bytes.Repeat([]byte{0, 0xff, 'x'}, 100_000)
	// The inbox stores this one as a digest.
	longID = "long" + strings.Repeat("g", 300)
)

func TestAllThatFormat1StoredIsThereAndBehaves(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]release{"served by format 1, with its grants": format1, "served by this release": current} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			old := format1.start(t, s.roles)
			s.fillInbox(old)
			s.fillOutbox(old)
			response := old.ask(command("key", "100"))
			old.stop()
			s.exec(`INSERT INTO postern.inbox_attempt VALUES ('plain', 'bank', 'crashed');
				INSERT INTO postern.outbox_horizon VALUES (true, now() - interval '30 days');
				INSERT INTO postern.outbox_cdc VALUES ('captured', 'postern_gone', 'lost', 1000);
				INSERT INTO postern.outbox_cdc_heartbeat DEFAULT VALUES;
				INSERT INTO postern.relay_instance VALUES ('killed', '{main}', now() - interval '1 minute');
				INSERT INTO postern.reconcile_check VALUES ('dead', now(), '[]')`)

			queries := s.contentQueries()
			before := s.contents(queries)
			for table, rows := range before {
				require.NotEmpty(t, rows, "the test stores nothing in %s", table)
			}
			require.Contains(t, current.cli(t, s.Owner, "migrate"), "Applied")
			require.Equal(t, before, s.contents(queries))

			if next == current {
				s.grant(current)
			}
			p := next.start(t, s.roles)
			s.checkOutbox(next, p)
			s.checkInbox(next, p)
			p.expect(response, command("key", "100"))
			p.expect("422", command("key", "200"))
			for _, report := range []string{"status", "operations", "list --status dead", "inbox list", "trace --correlation chain", "retention"} {
				next.cli(t, s.operator, strings.Fields(report)...)
			}
		})
	}
}

// contentQueries returns, for each table and view, a query for the columns that it has now.
func (s *shop) contentQueries() map[string]string {
	return testenv.Value[map[string]string](s.t, s.Owner, `SELECT jsonb_object_agg(table_name, query) FROM (
		SELECT table_name, format('SELECT array_agg(r::text ORDER BY r::text) FROM (SELECT %s FROM postern.%I) r',
			string_agg(quote_ident(column_name), ', ' ORDER BY ordinal_position), table_name) AS query
		FROM information_schema.columns WHERE table_schema = 'postern' AND table_name <> 'schema_version' GROUP BY 1) q`)
}

func (s *shop) contents(queries map[string]string) map[string][]string {
	contents := map[string][]string{}
	for table, query := range queries {
		contents[table] = testenv.Value[[]string](s.t, s.Owner, query)
	}
	return contents
}

func start(businessKey string) request {
	return request{Start: &workflow.Start{Tenant: "acme", Process: "fulfilment", BusinessKey: businessKey}}
}

var paid = request{Correlate: &workflow.Message{Tenant: "acme", Name: "Paid", BusinessKey: "w1"}, Cause: "payment-1"}

func (s *shop) fillOutbox(p *process) {
	s.fail("fail", "b1")
	s.fail("kill", "c1", "d1", "e1", "f1", "x1")
	p.expect("stored", put("paused", "p1"))
	s.repair(format1, "pause --route paused")
	p.expect("stored", put("retired", "r1"))
	s.repair(format1, "route retire retired --discard --yes")

	// This one commits after the relay has passed it and stopped.
	conn, err := pgx.Connect(s.t.Context(), s.Owner)
	require.NoError(s.t, err)
	defer conn.Close(s.t.Context())
	_, err = conn.Exec(s.t.Context(), `BEGIN; SELECT postern.enqueue('main', 't', 'T', '', id => 'g1')`)
	require.NoError(s.t, err)

	p.expect("", serve("main", "paused", "workflow"))
	later := event("h1")
	later.AvailableAt = time.Now().Add(time.Hour)
	p.expect("stored", request{Route: "main", Enqueue: []core.Event{later}})
	p.expect("stored", put("main", "a1", "a2", "b1", "b2", "c1", "c2", "d1", "e1", "e2", "f1", "f2"))
	for _, r := range []request{start("w1"), paid, start("x1")} {
		p.expect("stored", r)
	}
	s.awaitOutbox("main", "b1=FAILED b2=HELD c1=DEAD c2=HELD d1=DEAD e1=DEAD e2=HELD f1=DEAD f2=HELD h1=SCHEDULED")
	s.repair(format1, "discard --id d1")
	s.await("DISCARDED", `SELECT status FROM postern.outbox_event WHERE id = 'd1'`)
	s.await("DEAD SUCCEEDED SUCCEEDED", `SELECT string_agg(status, ' ' ORDER BY status) FROM postern.workflow_command`)
	p.expect("", serve())

	_, err = conn.Exec(s.t.Context(), `COMMIT`)
	require.NoError(s.t, err)
	for _, waiting := range []string{"retry --id e1", "discard --id f1", "replay --id a2"} {
		s.repair(format1, waiting)
	}
	large := event("i1")
	large.Payload, large.Headers = largePayload, map[string]string{"région": "süd"}
	p.expect("stored", request{Route: "main", Enqueue: []core.Event{large}})
	p.expect("stored", start("y1"))
}

func (s *shop) checkOutbox(r release, p *process) {
	s.exec(`DELETE FROM fault`)
	p.expect("duplicate", put("main", "a1"))
	sameVersion := event("a1")
	sameVersion.ID = "other"
	p.expect("duplicate", request{Route: "main", Enqueue: []core.Event{sameVersion}})
	for _, again := range []request{start("w1"), paid, start("y1")} {
		p.expect("duplicate", again)
	}
	p.expect("stored", put("main", "b3", "c3", "j1"))
	p.expect("", serve("main", "paused", "workflow"))

	// Only a2, which was replayed, comes twice.
	s.awaitOutbox("main", "b1=FAILED b2=HELD b3=HELD c1=DEAD c2=HELD c3=HELD d1=DISCARDED f1=DISCARDED h1=SCHEDULED")
	s.awaitEffects("main", "a1 a2 a2 e1 e2 f2 g1 i1 j1")
	require.Equal(s.t, largePayload, testenv.Value[[]byte](s.t, s.Owner, `SELECT payload FROM effect WHERE id = 'i1' AND place = 'main'`))
	s.awaitEffects("workflow", "w1 w1 y1")
	s.awaitOutbox("paused", "p1=PENDING")
	s.awaitOutbox("retired", "r1=DISCARDED")

	for _, command := range []string{"retry --id b1", "discard --id c1", "retry --id h1", "resume --route paused", "workflow retry --status dead --yes"} {
		s.repair(r, command)
	}
	s.awaitEffects("main", "a1 a2 a2 b1 b2 b3 c2 c3 e1 e2 f2 g1 h1 i1 j1")
	s.awaitEffects("paused", "p1")
	s.awaitEffects("workflow", "w1 w1 x1 y1")
}

func reusing(id string) request {
	m := message(id)
	m.Body = []byte("another payload")
	return request{Consumer: "plain", Handle: &[]inbox.Message{m}}
}

func (s *shop) fillInbox(p *process) {
	for kind, ids := range map[string][]string{"skip": {"l1"}, "fail": {"m1"}, "kill": {"n1", "o1"}, "defer": {"q1"}} {
		s.fail(kind, ids...)
	}
	p.expect("processed processed skipped", deliver("plain", "k1", longID, "l1"))
	p.expect("failed", deliver("plain", "m1"))
	p.expect("dead dead scheduled", deliver("plain", "n1", "o1", "q1"))
	p.expect("held held", deliver("plain", "m2", "n2"))
	p.expect("conflict", reusing("k1"))
	p.expect("dead", request{Consumer: "plain", Handle: &[]inbox.Message{{Body: []byte("no id")}}})
	s.repair(format1, "inbox discard --consumer plain --id o1")

	p.expect("processed", deliver("guarded", "s1"))
	p.expect("processed", deliver("guarded", "s2"))
	p.expect("stale held", deliver("guarded", "s01", "t2"))
	p.expect("processed processed", deliver("batched", "u1", "v1"))
	p.expect("processed", deliver("resting", "z1"))
	s.repair(format1, "pause --consumer resting")
}

func (s *shop) checkInbox(r release, p *process) {
	p.expect(strings.TrimSpace(strings.Repeat("duplicate ", 7)), deliver("plain", "k1", longID, "l1", "m1", "n2", "o1", "q1"))
	p.expect("conflict", reusing("k1"))
	p.expect("held held processed processed", deliver("plain", "m3", "n3", "o2", "q2"))
	s.await("1 4", `SELECT (SELECT count(*) FROM postern.inbox_conflict) || ' ' || (SELECT count(*) FROM postern.inbox_parked WHERE consumer = 'plain' AND status = 'HELD')`)
	for _, command := range []string{"retry --id m1", "discard --id n1", "retry --id q1"} {
		s.repair(r, "inbox "+command+" --consumer plain")
	}
	s.awaitEffects("plain", "k1 long m1 m2 m3 n2 n3 o2 q2 q1")
	s.await("no_id", `SELECT string_agg(last_error_code, ' ') FROM postern.inbox_parked WHERE consumer = 'plain'`)

	p.expect("stale processed", deliver("guarded", "s001", "t1"))
	s.awaitEffects("guarded", "s1 s2 t1 t2")
	p.expect("duplicate duplicate processed", deliver("batched", "u1", "v1", "w1"))
	s.await("true", `SELECT paused FROM postern.inbox_progress WHERE consumer = 'resting'`)
	// Each effect has one follow-up.
	s.await("0", `SELECT (SELECT count(*) FROM effect WHERE place IN ('plain', 'guarded', 'batched', 'resting'))
		- (SELECT count(*) FROM postern.outbox WHERE route = 'follow-ups')`)
}
