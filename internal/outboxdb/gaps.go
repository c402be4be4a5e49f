package outboxdb

import "github.com/postern/postern/internal/pg/bounded"

// Gaps counts the empty positions that a route watches.
type Gaps struct {
	Route string
	Empty int64
}

// CountGaps returns those of the routes that have any, by name.
func CountGaps(tx *bounded.Tx, routes []string) ([]Gaps, error) {
	return bounded.Structs[Gaps](tx, `
		SELECT route, sum(last - first + 1 - (
		           SELECT count(*) FROM @schema@.outbox o WHERE o.position BETWEEN g.first AND g.last))::bigint AS empty
		FROM @schema@.outbox_gap g WHERE route = ANY(@routes::text[]) GROUP BY route ORDER BY route`, bounded.Args{"routes": routes})
}

// Enqueuer is an open transaction that has enqueued. Its description leaves out its
// query, since that may hold a payload.
type Enqueuer struct{ ID, Description string }

// Enqueuers returns them, oldest first. Each keeps the sequence's lock until it ends.
func Enqueuers(tx *bounded.Tx) ([]Enqueuer, error) {
	return bounded.Structs[Enqueuer](tx, `
		SELECT l.virtualtransaction AS id, CASE WHEN l.pid IS NULL THEN 'a prepared transaction (see pg_prepared_xacts)'
		       ELSE concat_ws(', ', 'pid ' || l.pid, 'user ' || a.usename, 'application ' || nullif(a.application_name, ''),
		                      a.state, 'open for ' || date_trunc('second', clock_timestamp() - a.xact_start)) END AS description
		FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
		WHERE l.relation = '@schema@.outbox_position'::regclass AND l.mode = 'RowExclusiveLock'
		  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY a.xact_start NULLS FIRST`, nil)
}
