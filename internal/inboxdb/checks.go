package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Group is some of one consumer's messages.
type Group struct {
	Consumer string
	Count    int64
	// Samples are the ids of up to 100.
	Samples []string
}

// Duplicates counts the repeats of a consumer's last Events events.
type Duplicates struct {
	Group
	Events int64
}

// ExcessDuplicates looks at each consumer's last 10,000 events since a time. It returns
// those with at least 20 repeats, and more than most for each event.
func ExcessDuplicates(tx *bounded.Tx, since time.Time, most float64) ([]Duplicates, error) {
	return bounded.Structs[Duplicates](tx, `
		SELECT c.consumer, d.count, d.samples, d.events
		FROM @schema@.inbox_consumer c CROSS JOIN LATERAL (
			SELECT count(*) AS events, sum(duplicate_count)::bigint AS count,
			       (array_agg(event_id ORDER BY duplicate_count DESC) FILTER (WHERE duplicate_count > 0))[:5] AS samples
			FROM (SELECT event_id, duplicate_count FROM @schema@.inbox_event e
			      WHERE e.consumer = c.consumer AND processed_at > @since::timestamptz ORDER BY processed_at DESC LIMIT 10000) e) d
		WHERE d.count >= 20 AND d.count > d.events * @most::float8 ORDER BY 1`, bounded.Args{"since": since, "most": most})
}

// VersionGaps is a consumer's messages that wait for a version, with what the first waits for.
type VersionGaps struct {
	Group
	AggregateID string
	Missing     int64
}

// OverdueGaps returns those that their consumer has reported, or that began before a time.
func OverdueGaps(tx *bounded.Tx, before time.Time) ([]VersionGaps, error) {
	return bounded.Structs[VersionGaps](tx, `
		SELECT consumer, count(*) AS count, (array_agg(event_id ORDER BY early_since, id))[:100] AS samples,
		       coalesce((array_agg(aggregate_id ORDER BY early_since, id))[1], '') AS aggregate_id,
		       (array_agg(missing_version ORDER BY early_since, id))[1] AS missing
		FROM @schema@.inbox_gap WHERE overdue OR early_since < @before::timestamptz GROUP BY 1 ORDER BY 1`, bounded.Args{"before": before})
}

// Conflicts returns the events whose ids a stored message has reused.
func Conflicts(tx *bounded.Tx) ([]Group, error) {
	return bounded.Structs[Group](tx, `SELECT consumer, count(DISTINCT (source_service, event_id)) AS count, (array_agg(DISTINCT event_id))[:100] AS samples
		FROM @schema@.inbox_conflict GROUP BY 1 ORDER BY 1`, nil)
}
