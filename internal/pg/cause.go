package pg

import (
	"strconv"
	"time"
)

// CauseSQL is a fingerprint of an error message, in eight hexadecimal digits. It leaves
// out the words that hold a digit, so that messages which differ only in ids, numbers,
// times and addresses have the same one.
func CauseSQL(message string) string {
	return `lpad(to_hex(hashtext(regexp_replace(coalesce(` + message + `, '') COLLATE "C", '[A-Za-z_-]*[0-9][A-Za-z0-9_-]*', '#', 'g'))), 8, '0')`
}

// CauseSample is the most events of one error code whose messages are compared.
const CauseSample = 500

// comparedSQL is how many of a group's messages are compared. To bound the cost, the
// smallest groups are read whole, up to 2,000 events together, and the first 50 of the rest.
var comparedSQL = `CASE WHEN total <= ` + strconv.Itoa(CauseSample) + `
	AND sum(total) OVER (ORDER BY total, owner, status, error_code) <= 2000 THEN total ELSE 50 END`

// Cause is the events that have one [CauseSQL], among those compared with one route or
// consumer, status and error code.
type Cause struct {
	Owner, Status, ErrorCode, Cause string
	// Total counts all the events with the error code, and Wordings the cause's different messages.
	Total, Count, Wordings int64
	// ErrorMessage is that of the first, Since when the earliest was parked, and Samples the ids of the first five.
	ErrorMessage string
	Since        time.Time
	Samples      []string
}

// CausesSQL finds each [Cause], in the order of their first events. Each of the groups t has
// the columns owner, status, error_code and total. Its rows are the first t.compared, with
// message, parked_at, and n for their order. id is an event's id in terms of sample.n.
func CausesSQL(groups, rows, id string) string {
	return `
		SELECT t.owner, t.status, t.error_code, c.cause, t.total, c.count, c.wordings, c.error_message, c.since,
		       ARRAY(SELECT (` + id + `) FROM (SELECT unnest(c.places) AS n ORDER BY 1 LIMIT 5) sample ORDER BY sample.n) AS samples
		FROM (SELECT *, ` + comparedSQL + ` AS compared FROM (` + groups + `) t) t CROSS JOIN LATERAL (
			WITH worded AS MATERIALIZED (
				SELECT message, ` + CauseSQL("message") + ` AS cause, min(parked_at) AS since, min(n) AS first, array_agg(n) AS places
				FROM (SELECT coalesce(message, '') COLLATE "C" AS message, parked_at, n FROM (` + rows + `) p) p GROUP BY 1)
			SELECT cause, count(*) AS count, count(*) FILTER (WHERE n = first) AS wordings, min(since) AS since, min(n) AS first,
			       (array_agg(message ORDER BY n) FILTER (WHERE n = first))[1] AS error_message, array_agg(n) AS places
			FROM worded, unnest(places) n GROUP BY 1) c
		ORDER BY 1, 2, 3, c.first`
}
