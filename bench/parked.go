package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// troubleSQL adds %[1]d events over 10,000 keys of their own, due at %[2]s.
const troubleSQL = `
	INSERT INTO postern.outbox (position, occurred_at, event_version, route, id, source, topic, event_type,
		content_type, partition_key, available_at, payload)
	SELECT n, now(), 1, 'bench', 'parked-' || lpad(n::text, 9, '0'), 'bench', 'bench', 'Parked',
		'application/json', 'parked-' || n %% 10000, %[2]s, '{}'
	FROM generate_series(1, %[1]d) n;
	SELECT setval('postern.outbox_position', %[1]d)`

// trouble is a reason for events to be parked.
type trouble struct {
	name, due string
	// parked gives status, line, attempt_count and next_attempt_at as a relay would.
	parked string
}

func init() {
	for _, t := range []trouble{
		{"held", "NULL", "CASE WHEN position <= 10000 THEN 'DEAD' ELSE 'HELD' END, position, (position <= 10000)::integer, NULL"},
		{"scheduled", "now() + interval '1 year'", "'SCHEDULED', NULL, 0, available_at"},
	} {
		register(scenario{name: "shapes/million-" + t.name, systems: systems{postern: t.drainPast}})
		register(scenario{name: "shapes/parking-" + t.name, systems: systems{postern: t.park},
			targets: []target{{atLeast: 100_000, absolute: true}}})
	}
}

// drainPast measures a drain on a route that has a million parked events.
func (t trouble) drainPast(r *run) {
	parked, b := r.size(1_000_000), standard.of(r.size(200_000))
	url := r.seeded(fmt.Sprint(t.name, parked), func(r *run, url string) {
		r.exec(url, fmt.Sprintf(troubleSQL, parked, t.due),
			"SET session_replication_role = replica", // Spares a million checks of the foreign key.
			`INSERT INTO postern.outbox_parked (position, route, partition_key, status, line, attempt_count, next_attempt_at)
			SELECT position, route, partition_key, `+t.parked+` FROM postern.outbox`,
			"VACUUM ANALYZE postern.outbox_parked")
		after := b
		after.edit = func(_ int, m *core.Message) { m.Position += int64(parked) }
		r.seedPostern(url, after)
	})
	r.exec(url, "TRUNCATE postern.outbox_checkpoint, postern.outbox_gap, postern.outbox_outcome, postern.relay_instance",
		fmt.Sprintf(`INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line)
			VALUES ('bench', 1, 1, now(), %[1]d, %[1]d)`, parked))

	tally := newTally(b, true)
	r.drain(tally, func() func() { return r.startPostern(url, core.RelayConfig{Routes: b.routesTo(tally.watch(discard))}) })
}

// park measures how fast a relay parks events.
func (t trouble) park(r *run) {
	n := r.size(200_000)
	url := r.seeded(fmt.Sprint("parking ", t.name, n), func(r *run, url string) {
		r.exec(url, fmt.Sprintf(troubleSQL, n, t.due), "VACUUM ANALYZE postern.outbox")
	})
	r.exec(url, rewindSQL)
	refuse := core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		return slices.Repeat([]error{core.Permanent(errors.New("refused for the benchmark"))}, len(batch))
	})
	pool := r.pool(url, 1)
	r.timed(n, func() {
		r.startPostern(url, core.RelayConfig{Routes: standard.routesTo(refuse), Logger: slog.New(slog.DiscardHandler)})
		testenv.Eventually(r, "the cursor to pass every event", func() (passed bool) {
			r.must(pool.QueryRow(r.ctx, `SELECT high_water = $1 AND NOT EXISTS (SELECT FROM postern.outbox_gap)
				FROM postern.outbox_route`, n).Scan(&passed))
			return passed
		})
	})
	if parked := testenv.Value[int](r, url, "SELECT count(*) FROM postern.outbox_parked"); parked != n {
		r.Fatalf("%d of %d events are parked", parked, n)
	}
}
