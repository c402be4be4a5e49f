package outboxdb

import (
	"errors"
	"slices"
	"strings"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// Errors of retiring a route.
var (
	ErrServed    = errors.New("a relay serves the route")
	ErrDuplicate = errors.New("the other route has an event with the same id or version")
)

// Withdrawal is the undelivered events of a route that is being retired. Its
// transaction must go on to move or discard them.
type Withdrawal struct {
	// Positions are in order, and include the events that await a replay.
	Positions []int64

	route     string
	operation int64
}

// Withdraw retires a route and moves its cursor past its undelivered events. It
// returns [ErrServed] unless every relay has left the route.
func Withdraw(tx *bounded.Tx, route string, operation int64) (Withdrawal, error) {
	out := Withdrawal{route: route, operation: operation}
	if err := amend(tx, route, 0, nil, nil); err != nil {
		return out, err
	}
	c, err := ReadCursors(tx)
	if err != nil {
		return out, err
	}
	c = c.Only(route)
	if c.Routes[0].Served {
		return out, ErrServed
	}
	discards, err := applyDiscards(tx, route)
	if err != nil {
		return out, err
	}
	w := bounded.NewWhere()
	positions, err := bounded.Values[int64](tx, `
		SELECT position FROM (`+strings.Join(c.unsettled(w), " UNION ALL ")+`) o
		UNION SELECT position FROM @schema@.outbox_parked WHERE route = `+w.Arg(route)+`
		UNION SELECT position FROM @schema@.outbox_request WHERE route = `+w.Arg(route)+` AND action = 'replay'
		ORDER BY 1`, w.Args)
	if err != nil {
		return out, err
	}
	cancels, err := applyCancels(tx, route, positions)
	if err != nil {
		return out, err
	}
	ended := slices.Sorted(slices.Values(append(discards, cancels...)))
	out.Positions = slices.DeleteFunc(slices.Clone(positions), func(p int64) bool {
		_, found := slices.BinarySearch(ended, p)
		return found
	})
	err = tx.ExecAll(bounded.Args{"route": route, "positions": positions, "withdrawn": out.Positions, "operation": operation},
		`SELECT @schema@.outbox_keep_attempts(@route, @withdrawn::bigint[])`,
		`DELETE FROM @schema@.outbox_request WHERE route = @route AND (action <> 'replay' OR position = ANY(@positions::bigint[]))`,
		`DELETE FROM @schema@.outbox_parked WHERE route = @route`,
		`INSERT INTO @schema@.outbox_retired VALUES (@route, @operation) ON CONFLICT DO NOTHING`)
	if err != nil || len(positions) == 0 {
		return out, err
	}
	return out, amend(tx, route, positions[len(positions)-1], positions, nil)
}

// applyDiscards records the outcome of the discards that wait on a route, as its
// holder would have, and lets no more in until the transaction ends. It returns
// their positions, in order.
func applyDiscards(tx *bounded.Tx, route string) ([]int64, error) {
	if _, err := tx.Exec(`SELECT @schema@.outbox_lock_requests(false)`, nil); err != nil {
		return nil, err
	}
	positions, err := bounded.Values[int64](tx, `
		INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count, last_error_code, last_error_message)
		SELECT q.position, q.operation_id, coalesce(k.attempt_count, 0), k.last_error_code, k.last_error_message
		FROM @schema@.outbox_request q LEFT JOIN @schema@.outbox_parked k USING (position)
		WHERE q.route = @route AND q.action = 'discard' AND NOT `+unparkedSQL+`
		ON CONFLICT (position) DO UPDATE SET settled_at = excluded.settled_at, discarded_by = excluded.discarded_by, attempt_count = excluded.attempt_count
		RETURNING position`, bounded.Args{"route": route})
	slices.Sort(positions)
	return positions, err
}

// applyCancels records the outcome of the cancelled timers among some of a route's
// events, as its holder would have, and returns their positions.
func applyCancels(tx *bounded.Tx, route string, positions []int64) ([]int64, error) {
	return bounded.Values[int64](tx, `
		WITH cancelled AS (
			SELECT position FROM @schema@.outbox_timer WHERE position = ANY(@positions::bigint[]) AND cancelled_at IS NOT NULL
		), recorded AS (
			INSERT INTO @schema@.outbox_outcome (position, attempt_count) SELECT position, 0 FROM cancelled ON CONFLICT DO NOTHING
		), applied AS (
			DELETE FROM @schema@.outbox_timer_change WHERE route = @route AND position IN (TABLE cancelled))
		TABLE cancelled`, bounded.Args{"route": route, "positions": positions})
}

// Discard gives up on the events.
func (w Withdrawal) Discard(tx *bounded.Tx) error {
	return tx.ExecAll(bounded.Args{"route": w.route, "positions": w.Positions, "operation": w.operation},
		`INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count)
		 SELECT unnest(@positions::bigint[]), @operation::bigint, 0
		 ON CONFLICT (position) DO UPDATE SET discarded_by = excluded.discarded_by, settled_at = excluded.settled_at, attempt_count = 0`,
		`DELETE FROM @schema@.outbox_pause WHERE route = @route`)
}

// MoveTo gives the events to another route, as pending, or returns [ErrDuplicate].
func (w Withdrawal) MoveTo(tx *bounded.Tx, route string) error {
	if err := amend(tx, route, 0, nil, w.Positions); err != nil {
		return err
	}
	err := tx.ExecAll(bounded.Args{"from": w.route, "to": route, "positions": w.Positions, "operation": w.operation},
		// It sends a dead event again, which that one's history has to explain.
		`INSERT INTO @schema@.outbox_history AS h (position, by_operators, steps)
		 SELECT DISTINCT position, true, jsonb_build_array(jsonb_build_object('what', 'operation', 'at', statement_timestamp(), 'operation', @operation::bigint))
		 FROM @schema@.outbox_history WHERE position = ANY(@positions::bigint[])
		 ON CONFLICT (position, by_operators) DO UPDATE SET steps = @schema@.history_add(h.steps, excluded.steps)`,
		`SELECT @schema@.outbox_move(@from, @to, @positions::bigint[])`,
		`DELETE FROM @schema@.outbox_retired WHERE route = @to`,
		// A paused route's events stay paused.
		`INSERT INTO @schema@.outbox_pause SELECT @to, operation_id, lane, tenant FROM @schema@.outbox_pause WHERE route = @from ON CONFLICT DO NOTHING`,
		`DELETE FROM @schema@.outbox_pause WHERE route = @from`)
	if pg.SQLState(err) == "23505" {
		return ErrDuplicate
	}
	return err
}

// amend appends an operator's checkpoint, which raises a route's mark to at least the
// given one, and settles and reopens positions. Until the transaction ends no relay
// can checkpoint the route; then its holder loads it again.
func amend(tx *bounded.Tx, route string, mark int64, settled, reopened []int64) error {
	_, err := tx.Exec(`SELECT @schema@.outbox_amend(@route, @mark::bigint, @settled::bigint[], @reopened::bigint[])`,
		bounded.Args{"route": route, "mark": mark, "settled": settled, "reopened": reopened})
	return err
}
