package outboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// historySample is the most rows that SampleHistory reads from each part of the log.
const historySample = 1500

// Sampled is an event that stands for Weight events of the log.
type Sampled struct {
	Weight    int64
	Status    Status
	CreatedAt time.Time
	DueAt     time.Time
	SettledAt *time.Time
}

// The events that matter are those enqueued in the window, from position "first",
// which a binary search finds; older ones that a route read in the window, from
// position "behind"; and still older ones that were parked. The first two parts
// are cut into strides, and one position is drawn from each: by a hash, because a
// fixed place would keep meeting the same route.
const historySQL = `
	WITH RECURSIVE log AS (
		SELECT min(position) AS low, max(position) + 1 AS high FROM @schema@.outbox
	), search (low, high) AS (
		SELECT low, high FROM log
		UNION ALL
		SELECT CASE WHEN m.early THEN (low + high) / 2 + 1 ELSE low END, CASE WHEN m.early THEN high ELSE (low + high) / 2 END
		FROM search, LATERAL (SELECT o.created_at < @start::timestamptz AS early FROM @schema@.outbox o
		                      WHERE o.position >= (low + high) / 2 ORDER BY o.position LIMIT 1) m
		WHERE low < high
	), bounds AS MATERIALIZED (
		SELECT s.first, log.high, greatest(log.low, least(s.first, (
			SELECT min(was.high_water) + 1 FROM @schema@.outbox_route r, LATERAL (SELECT coalesce((
				SELECT c.high_water FROM @schema@.outbox_checkpoint c
				WHERE c.route = r.route AND c.created_at < @start::timestamptz ORDER BY c.n DESC LIMIT 1), 0) AS high_water) was
			WHERE r.high_water > was.high_water))) AS behind
		FROM log, (SELECT max(low) AS first FROM search) s
	), drawn AS (
		SELECT p + abs(hashint8(p)::bigint) % least(stride, part.high - p) AS position, least(stride, part.high - p) AS weight
		FROM bounds b, LATERAL (VALUES (b.behind, b.first), (b.first, b.high)) part (low, high),
		     LATERAL (SELECT greatest(part.high - part.low, b.high - b.first) / @sample::bigint + 1 AS stride) s,
		     generate_series(part.low, part.high - 1, stride) p
		UNION ALL
		SELECT position, 1 FROM (
			SELECT d.position, d.settled_at FROM @schema@.outbox_outcome d
			WHERE d.position < (SELECT behind FROM bounds) ORDER BY d.position DESC LIMIT @sample::bigint
		) d WHERE d.settled_at >= @start::timestamptz
	)
	SELECT d.weight, e.status, e.created_at, greatest(e.created_at, e.available_at) AS due_at,
	       CASE e.status WHEN 'PUBLISHED' THEN coalesce(e.published_at, e.created_at) ELSE ` + settledAtSQL + ` END AS settled_at
	FROM drawn d, LATERAL (SELECT e.created_at, e.available_at, e.status, e.published_at, e.cancelled_at, e.position
	                       FROM @schema@.outbox_event e WHERE e.position = d.position OFFSET 0) e`

// SampleHistory draws from the events that were enqueued or settled since a time.
func SampleHistory(tx *bounded.Tx, start time.Time) ([]Sampled, error) {
	// The view would otherwise build a hash table for each row drawn.
	if _, err := tx.Exec(`SET LOCAL enable_hashjoin = off`, nil); err != nil {
		return nil, err
	}
	return bounded.Structs[Sampled](tx, historySQL, bounded.Args{"start": start, "sample": historySample})
}
