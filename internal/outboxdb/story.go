package outboxdb

import (
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
)

// Stories returns the past of each of the events that has one, by position and oldest step
// first. The operation that discarded one may be there twice.
func Stories(tx *bounded.Tx, positions []int64) (map[int64][]story.Step, error) {
	return bounded.Value[map[int64][]story.Step](tx, `
		SELECT json_object_agg(position, steps) FROM (
			SELECT position, json_agg(step ORDER BY (step ->> 'at')::timestamptz, n) AS steps FROM (
				SELECT h.position, s.step, s.n FROM @schema@.outbox_history h, jsonb_array_elements(h.steps) WITH ORDINALITY s (step, n)
				WHERE h.position = ANY(@positions::bigint[])
				UNION ALL
				-- The retiring of a route discards without a request.
				SELECT d.position, jsonb_build_object('what', 'operation', 'at', d.settled_at, 'operation', d.discarded_by), 0
				FROM @schema@.outbox_outcome d WHERE d.position = ANY(@positions::bigint[]) AND (d.discarded_by IS NOT NULL) IS TRUE) s
			GROUP BY position) s`, bounded.Args{"positions": positions})
}
