package outboxdb

import (
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// Causes returns those of the FAILED and DEAD events.
func Causes(tx *bounded.Tx) ([]pg.Cause, error) {
	return bounded.Structs[pg.Cause](tx, pg.CausesSQL(`
		SELECT *, route AS owner, label AS error_code, events AS total
		FROM @schema@.outbox_tally WHERE dimension = 'error' AND status IN ('FAILED', 'DEAD')`, `
		SELECT p.last_error_message AS message, p.parked_at, p.position AS n
		FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT t.compared`,
		`SELECT o.id FROM @schema@.outbox o WHERE o.position = sample.n`), nil)
}

// TroubleRequest is the part of a request that is about one error code's events.
type TroubleRequest struct {
	Request
	// Cause is empty if the code has more than [pg.CauseSample] events.
	Route, Status, ErrorCode, Cause string
}

// TroubleRequests returns those about FAILED and DEAD events, oldest first.
func TroubleRequests(tx *bounded.Tx) ([]TroubleRequest, error) {
	return bounded.Structs[TroubleRequest](tx, `
		SELECT t.route, t.status, t.label AS error_code,
		       CASE WHEN t.events > @most THEN '' ELSE `+pg.CauseSQL("p.last_error_message")+` END AS cause, `+requestColumnsSQL+`
		FROM @schema@.outbox_request q JOIN @schema@.operation op ON op.id = q.operation_id
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox_parked p WHERE p.position = q.position OFFSET 0) p
		JOIN @schema@.outbox_tally t ON t.dimension = 'error' AND `+inErrorGroupSQL+`
		WHERE q.action <> 'replay' AND t.status IN ('FAILED', 'DEAD')
		GROUP BY 1, 2, 3, 4, q.action, op.id ORDER BY op.id`, bounded.Args{"most": pg.CauseSample})
}
