package pg

import "time"

// CauseSQL is a fingerprint of an error message, in eight hexadecimal digits. It leaves
// out the words that hold a digit, so that messages which differ only in ids, numbers,
// times and addresses have the same one.
func CauseSQL(message string) string {
	return `lpad(to_hex(hashtext(regexp_replace(coalesce(` + message + `, '') COLLATE "C", '[A-Za-z_-]*[0-9][A-Za-z0-9_-]*', '#', 'g'))), 8, '0')`
}

// CauseSample is the most events of one error code whose messages are compared.
const CauseSample = 500

// Cause is the events that have one [CauseSQL], among the first [CauseSample] with one
// route or consumer, status and error code.
type Cause struct {
	Owner, Status, ErrorCode, Cause string
	// Total counts all the events with the error code, and Wordings the cause's different messages.
	Total, Count, Wordings int64
	// ErrorMessage is that of the first, Since when the earliest was parked, and Samples the ids of the first five.
	ErrorMessage string
	Since        time.Time
	Samples      []string
}

// CausesSQL finds each [Cause], in the order of their first events. The rows must have the
// columns owner, status, error_code, total, message, parked_at, and n for their order.
// id is an event's id in terms of sample.n; it is read only for the samples.
func CausesSQL(rows, id string) string {
	return `
		WITH worded AS MATERIALIZED (
			SELECT owner, status, error_code, total, coalesce(message, '') COLLATE "C" AS message, count(*) AS count,
			       min(parked_at) AS since, min(n) AS n, array_agg(n) AS places
			FROM (` + rows + `) p GROUP BY 1, 2, 3, 4, 5
		), caused AS MATERIALIZED (SELECT *, ` + CauseSQL("message") + ` AS cause FROM worded)
		SELECT owner, status, error_code, cause, total, count, wordings, error_message, since,
		       ARRAY(SELECT (` + id + `) FROM unnest(places) sample (n) ORDER BY sample.n) AS samples
		FROM (SELECT owner, status, error_code, cause, total, count(*) AS count, count(*) FILTER (WHERE s.n = c.n) AS wordings,
		             (array_agg(message ORDER BY s.n))[1] AS error_message, min(since) AS since, (array_agg(s.n ORDER BY s.n))[:5] AS places
		      FROM caused c, unnest(places) s (n) GROUP BY 1, 2, 3, 4, 5) g
		ORDER BY 1, 2, 3, places[1]`
}
