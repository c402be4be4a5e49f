package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// ConsumerNames returns those of all consumers that have run, in order.
func ConsumerNames(tx *bounded.Tx) ([]string, error) {
	return bounded.Values[string](tx, `SELECT consumer FROM @schema@.inbox_consumer ORDER BY 1`, nil)
}

// ConsumerState has some of the fields of ops.Consumer, which documents them.
type ConsumerState struct {
	Name                      string
	Running, Paused, Format1  bool
	SeenAt                    time.Time
	PausedAt, LastProcessedAt *time.Time
}

// runningSQL is true of a heartbeat that is recent.
const runningSQL = `seen_at > now() - interval '30 seconds'`

// Consumers returns the state of each, by name.
func Consumers(tx *bounded.Tx) ([]ConsumerState, error) {
	return bounded.Structs[ConsumerState](tx, `
		SELECT consumer AS name, `+runningSQL+` AS running, paused, seen_at, last_processed_at,
		       (SELECT o.created_at FROM @schema@.inbox_pause p JOIN @schema@.operation o ON o.id = p.operation_id
		        WHERE p.consumer = c.consumer AND `+wholeSQL+`) AS paused_at,
		       EXISTS (SELECT FROM (SELECT `+format1SeenSQL+` AS seen_at, consumer AS name FROM @schema@.inbox_consumer c) old
		               WHERE old.name = c.consumer AND `+runningSQL+`) AS format1
		FROM @schema@.inbox_progress c ORDER BY consumer`, nil)
}

// ParkedCount counts a consumer's parked messages of one status.
type ParkedCount struct {
	Consumer, Status string
	Count            int64
	// Oldest is when the first was parked, unless they are SCHEDULED. Due is when the first is due.
	Oldest, Due *time.Time
}

// CountParked counts all parked messages.
func CountParked(tx *bounded.Tx) ([]ParkedCount, error) {
	return bounded.Structs[ParkedCount](tx, `SELECT consumer, status, count(*) AS count, min(next_attempt_at) AS due,
		       min(parked_at) FILTER (WHERE status <> 'SCHEDULED') AS oldest
		FROM @schema@.inbox_parked GROUP BY 1, 2`, nil)
}

// ErrorGroup is a consumer's FAILED or DEAD messages with one error code.
type ErrorGroup struct {
	Consumer, Status, ErrorCode string
	Count                       int64
	// ErrorMessage and Since are those of the first, and Samples the ids of the first five.
	ErrorMessage string
	Since        time.Time
	Samples      []string
}

// ErrorGroups returns them in order.
func ErrorGroups(tx *bounded.Tx) ([]ErrorGroup, error) {
	return bounded.Structs[ErrorGroup](tx, `
		SELECT consumer, status, error_code, count(*) AS count, min(parked_at) AS since,
		       coalesce(min(last_error_message) FILTER (WHERE n = 1), '') AS error_message,
		       array_agg(event_id ORDER BY n) FILTER (WHERE n <= 5) AS samples
		FROM (SELECT consumer, status, coalesce(last_error_code, '') AS error_code, parked_at, last_error_message, event_id,
		             row_number() OVER (PARTITION BY consumer, status, last_error_code ORDER BY id) AS n
		      FROM @schema@.inbox_parked WHERE status IN ('FAILED', 'DEAD')) p
		GROUP BY 1, 2, 3 ORDER BY 1, 2, 3`, nil)
}
