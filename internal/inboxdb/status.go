package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg"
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
	// Ready counts those that are due, and Early those that wait for a version.
	Count, Ready, Early int64
	// Oldest is when the first was parked, unless they are SCHEDULED. Due is when the first is due.
	Oldest, Due *time.Time
}

// CountParked counts all parked messages.
func CountParked(tx *bounded.Tx) ([]ParkedCount, error) {
	return bounded.Structs[ParkedCount](tx, `SELECT consumer, status, count(*) AS count, min(next_attempt_at) AS due,
		       count(*) FILTER (WHERE next_attempt_at <= now()) AS ready, count(early_since) AS early,
		       min(parked_at) FILTER (WHERE status <> 'SCHEDULED') AS oldest
		FROM @schema@.inbox_parked GROUP BY 1, 2`, nil)
}

// CountGivenUp counts, by consumer, the GIVEN_UP messages among the last 1,000 that are finished.
func CountGivenUp(tx *bounded.Tx) (map[string]int64, error) {
	return bounded.Value[map[string]int64](tx, `SELECT json_object_agg(consumer, (
		SELECT count(*) FILTER (WHERE status = 'GIVEN_UP') FROM (
			SELECT status FROM @schema@.inbox_event WHERE consumer = c.consumer AND processed_at IS NOT NULL ORDER BY processed_at DESC LIMIT 1000) e))
		FROM @schema@.inbox_consumer c`, nil)
}

// Causes returns those of the FAILED and DEAD messages.
func Causes(tx *bounded.Tx) ([]pg.Cause, error) {
	return bounded.Structs[pg.Cause](tx, pg.CausesSQL(`
		SELECT consumer AS owner, status, coalesce(last_error_code, '') AS error_code, count(*) AS total,
		       (array_agg(id ORDER BY id))[1:(@most::integer)] AS ids
		FROM @schema@.inbox_parked WHERE status IN ('FAILED', 'DEAD') GROUP BY 1, 2, 3`, `
		SELECT last_error_message AS message, parked_at, id AS n FROM @schema@.inbox_parked WHERE id = ANY (t.ids[:t.compared]) OFFSET 0`,
		`SELECT p.event_id FROM @schema@.inbox_parked p WHERE p.id = sample.n`), bounded.Args{"most": pg.CauseSample})
}
