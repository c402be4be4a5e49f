package main

import (
	"fmt"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const (
	posternEmpty = "postern-empty"
	agedEvents   = 10_000_000

	// agedRowsSQL is %[1]d events of the last 20 days, in the columns that both tables
	// have. They sort before a run's by id. One aggregate has an event in every 20,000.
	agedRowsSQL = `
		SELECT '01800000-0000-7000-8000-' || lpad(to_hex(n), 12, '0'), 'bench', 'bench-events', 'QuoteAccepted', 1, 'acme:' || a, 'acme', 'QUOTE',
			a, n, 'application/json', gen_random_uuid()::text, at, '{}'::bytea, at
		FROM generate_series(1, %[1]d) n, LATERAL (
			SELECT CASE WHEN n %% 20000 = 0 THEN 'busy' ELSE gen_random_uuid()::text END AS a,
			       now() - (%[1]d - n) * (interval '20 days' / %[1]d) AS at OFFSET 0) e`

	agedLogSQL = `
		INSERT INTO postern.outbox (position, route, ` + statusColumns + `, created_at)
		SELECT n, '` + benchRoute + `', * FROM (` + agedRowsSQL + `) e;
		SELECT setval('postern.outbox_position', %[1]d);
		INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line, created_at)
		SELECT route, position, 1, created_at, position, 0, created_at FROM postern.outbox WHERE position %% 1000 = 0 OR position = %[1]d;
		INSERT INTO postern.inbox_consumer VALUES ('bench', now());
		INSERT INTO postern.inbox_event (received_at, processed_at, consumer, source_service, event_id, event_type, status, payload_hash, correlation_id)
		SELECT created_at, created_at, 'bench', source, id, event_type, 'PROCESSED', '', correlation_id FROM postern.outbox`
	agedStatusSQL = `INSERT INTO status_outbox (` + statusColumns + `, published_at, status) SELECT *, 'PUBLISHED' FROM (` + agedRowsSQL + `) e`

	// withoutIndexesSQL runs a statement, and builds the indexes on random ids afterwards.
	withoutIndexesSQL = `DO $do$
		DECLARE
			definitions text := (SELECT string_agg(pg_get_indexdef(i::regclass), ';')
				FROM unnest('{postern.outbox_aggregate, postern.outbox_correlation, postern.inbox_event_correlation}'::text[]) i);
		BEGIN
			DROP INDEX postern.outbox_aggregate, postern.outbox_correlation, postern.inbox_event_correlation;
			SET LOCAL maintenance_work_mem = '1GB';
			EXECUTE $seed$ %s $seed$;
			EXECUTE definitions;
		END $do$`
)

func init() {
	empty := life{events: 200_000, checkpoint: true}
	aged := empty
	aged.aged = true
	ours, peer := posternOutbox(posternOnBeginFunc), skipLockedOutbox
	all := systems{posternEmpty: empty.of(ours)}
	ours.database, peer.database = (*run).agedLog, (*run).agedStatusTable
	all[postern], all["skip-locked"] = aged.of(ours), aged.of(peer)
	register(scenario{name: "life/aged", systems: all, targets: []target{
		{atLeast: 0.9, against: posternEmpty},
		{measure: "wal", atMost: 1, against: "skip-locked"},
	}})
}

// agedLog returns a database whose log and inbox are full. Runs share it: each adds
// events, and removes as many.
func (r *run) agedLog() string {
	return r.agedDatabase("aged log", fmt.Sprintf(withoutIndexesSQL, fmt.Sprintf(agedLogSQL, r.size(agedEvents))))
}

func (r *run) agedStatusTable() string {
	return r.agedDatabase("aged status table", statusTableSQL, fmt.Sprintf(agedStatusSQL, r.size(agedEvents)))
}

func (r *run) agedDatabase(name string, statements ...string) string {
	url := r.seeded(fmt.Sprint(name, r.size(agedEvents)), func(r *run, url string) { r.exec(url, append(statements, "VACUUM ANALYZE")...) })
	r.exec(url, "DROP TABLE IF EXISTS quote")
	return url
}

// removeOldest deletes about n events, and vacuums their table and its indexes.
func (r *run) removeOldest(o outbox, url string, n int) {
	last := fmt.Sprintf("(SELECT min(position) + %d FROM %s)", n, o.table)
	if ours(r.system) {
		until := testenv.Value[time.Time](r, url, "SELECT created_at FROM postern.outbox WHERE position >= "+last+" ORDER BY position LIMIT 1")
		_, err := opsClient(r, url).Retain(r.ctx, ops.Cleanup{Outbox: time.Since(until), Reason: "benchmark", Confirm: func([]string) bool { return true }})
		r.must(err)
	} else {
		r.exec(url, "DELETE FROM "+o.table+" WHERE position < "+last)
	}
	r.exec(url, "VACUUM (TRUNCATE false, INDEX_CLEANUP on) "+o.table)
}
