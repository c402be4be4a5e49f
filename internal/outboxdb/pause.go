package outboxdb

import (
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg/bounded"
)

// wholeSQL is true of a row of outbox_pause that pauses a whole route.
const wholeSQL = `lane = '' AND tenant = ''`

// Pause stops a route, or a part of it, from sending, and reports whether that was running.
func Pause(tx *bounded.Tx, t pause.Target, operation int64) (bool, error) {
	n, err := tx.Exec(`INSERT INTO @schema@.outbox_pause VALUES (@owner, @operation, @lane, @tenant) ON CONFLICT DO NOTHING`,
		bounded.Args{"owner": t.Owner, "lane": t.Lane, "tenant": t.Tenant, "operation": operation})
	return n > 0, err
}

// Resume undoes [Pause], and reports whether there was such a pause.
func Resume(tx *bounded.Tx, t pause.Target) (bool, error) {
	n, err := tx.Exec(`DELETE FROM @schema@.outbox_pause WHERE route = @owner AND lane = @lane AND tenant = @tenant`,
		bounded.Args{"owner": t.Owner, "lane": t.Lane, "tenant": t.Tenant})
	return n > 0, err
}

// Pauses returns those of all routes, in order.
func Pauses(tx *bounded.Tx) ([]pause.Pause, error) {
	return bounded.Structs[pause.Pause](tx, `SELECT route AS owner, lane, tenant, o.created_at AS since, o.reason
		FROM @schema@.outbox_pause p JOIN @schema@.operation o ON o.id = p.operation_id ORDER BY 1, 2, 3`, nil)
}
