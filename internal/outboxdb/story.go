package outboxdb

import (
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
)

// Stories returns the past of each of the events that has one, by position and oldest step first.
func Stories(tx *bounded.Tx, positions []int64) (map[int64][]story.Step, error) {
	return bounded.Value[map[int64][]story.Step](tx, `
		WITH kept AS (
			SELECT h.position, s.step, s.n FROM @schema@.outbox_history h, jsonb_array_elements(h.steps) WITH ORDINALITY s (step, n)
			WHERE h.position = ANY(@positions::bigint[])
		), waiting AS (
			SELECT position, operation_id FROM @schema@.outbox_request WHERE position = ANY(@positions::bigint[])
		), unnoted AS (
			-- Requests from before there were histories, and the discards of a route's retiring.
			SELECT position, operation_id FROM waiting
			UNION SELECT position, discarded_by FROM @schema@.outbox_outcome WHERE position = ANY(@positions::bigint[])
			UNION SELECT position, (step -> 'operation')::bigint FROM kept
			EXCEPT SELECT position, (step -> 'operation')::bigint FROM kept WHERE step ->> 'what' = 'operation'
		), steps AS (
			SELECT * FROM kept UNION ALL
			SELECT u.position, jsonb_build_object('what', 'operation', 'at', op.created_at, 'operation', op.id), 0
			FROM unnoted u JOIN @schema@.operation op ON op.id = u.operation_id)
		SELECT json_object_agg(position, steps) FROM (
			SELECT position, json_agg(step || jsonb_build_object('waiting', (position, (step -> 'operation')::bigint) IN (SELECT * FROM waiting))
			                          ORDER BY (step ->> 'at')::timestamptz, n) AS steps
			FROM steps GROUP BY position) s`, bounded.Args{"positions": positions})
}
