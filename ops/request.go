package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// discardWait outlasts a relay's hand-over, and the lease of one that has died.
const discardWait = 30 * time.Second

// settledSQL is true of a request q whose event was parked, and has since been
// delivered or discarded.
const settledSQL = `(EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = q.position OFFSET 0)
	AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = q.position OFFSET 0))`

const awaitsDiscardSQL = `EXISTS (SELECT FROM @schema@.outbox_request r WHERE r.position = q.position AND r.action = 'discard' OFFSET 0)`

// movedOnSQL is true, for each action, of an event q that it no longer applies to.
var movedOnSQL = map[string]string{
	"retry":   settledSQL + ` OR ` + awaitsDiscardSQL,
	"discard": settledSQL,
	// Another replay has got there since the count.
	"replay": `EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = q.position OFFSET 0)
		OR EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = q.position AND d.settled_at > @counted::timestamptz OFFSET 0)`,
}

// request asks the holders of the events' routes for an action, in batch order.
// The row lock settles a race with erasure or retention.
func request(tx *bounded.Tx, action string, operation int64, j *job, batch []Event) (int64, error) {
	due, err := j.schedule(tx, len(batch))
	if err != nil {
		return 0, err
	}
	return tx.Exec(`
		INSERT INTO @schema@.outbox_request (route, position, action, due_at, operation_id)
		SELECT o.route, q.position, @action, q.due, @operation::bigint
		FROM unnest(@positions::bigint[], @due::text[]::timestamptz[]) WITH ORDINALITY q (position, due, n)
		CROSS JOIN LATERAL (SELECT o.route FROM @schema@.outbox o
		                    WHERE o.position = q.position AND o.content_type <> @erased FOR SHARE) o
		WHERE NOT (`+movedOnSQL[action]+`)
		ORDER BY q.n
		ON CONFLICT (position, action) DO NOTHING`,
		bounded.Args{"action": action, "operation": operation, "positions": positionsOf(batch), "due": due, "erased": erasedType, "counted": j.Started})
}

// withoutDiscarded leaves out the events whose discard waits for a relay.
func withoutDiscarded(tx *bounded.Tx, batch []Event) ([]Event, error) {
	gone, err := bounded.Values[int64](tx, `SELECT position FROM unnest(@positions::bigint[]) q (position) WHERE `+awaitsDiscardSQL,
		bounded.Args{"positions": positionsOf(batch)})
	return slices.DeleteFunc(batch, func(e Event) bool { return slices.Contains(gone, e.Position) }), err
}

// applyDiscards records the outcome of the discards that wait on a fenced route, as
// its holder would have, and lets no more in until the transaction ends. The caller
// deletes their requests and parked rows, and moves the cursor past their positions.
func applyDiscards(tx *bounded.Tx, route string) ([]int64, error) {
	if _, err := tx.Exec(`SELECT @schema@.outbox_lock_requests(false)`, nil); err != nil {
		return nil, err
	}
	return bounded.Values[int64](tx, `
		INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count, last_error_code, last_error_message)
		SELECT q.position, q.operation_id, coalesce(k.attempt_count, 0), k.last_error_code, k.last_error_message
		FROM @schema@.outbox_request q LEFT JOIN @schema@.outbox_parked k USING (position)
		WHERE q.route = @route AND q.action = 'discard' AND NOT `+settledSQL+`
		ON CONFLICT (position) DO UPDATE SET settled_at = excluded.settled_at, discarded_by = excluded.discarded_by
		RETURNING position`, bounded.Args{"route": route})
}

// await counts the operation's requests until none is left on a served route.
// However short the wait, it stays for the discards of events that a holder may
// have in memory, since only the holder knows whether they came in time.
func (c *Client) await(ctx context.Context, result *Result, wait time.Duration) error {
	for began := time.Now(); ; {
		var soon, racing int64
		err := c.db.Read(ctx, func(tx *bounded.Tx) error {
			cursors, err := readCursors(tx)
			if err != nil {
				return err
			}
			cursors.routes = slices.DeleteFunc(cursors.routes, func(r Route) bool { return !r.Served })
			served := cursors.names()
			cursors.routes = slices.DeleteFunc(cursors.routes, func(r Route) bool { return r.Holder == "" })
			return tx.Row(`SELECT count(*), count(*) FILTER (WHERE route = ANY(@served::text[])),
				       count(*) FILTER (WHERE action = 'discard' AND route = ANY(@held::text[]) AND EXISTS (
				           SELECT FROM @schema@.outbox_parked p
				           WHERE p.position = q.position AND (p.status = 'HELD' OR p.next_attempt_at <= now()) OFFSET 0))
				FROM @schema@.outbox_request q WHERE operation_id = @id`,
				bounded.Args{"id": result.Operation, "served": served, "held": cursors.names()}).Scan(&result.Waiting, &soon, &racing)
		})
		if err != nil {
			return fmt.Errorf("the change is recorded as operation %d, but its progress is unknown: %w", result.Operation, err)
		}
		waited := time.Since(began)
		if racing == 0 && (soon == 0 || waited >= wait) {
			return c.recount(ctx, result)
		}
		if waited < max(wait, discardWait) {
			select {
			case <-time.After(100 * time.Millisecond):
				continue
			case <-ctx.Done():
			}
		}
		if racing > 0 {
			result.Notes = append(result.Notes, fmt.Sprintf(
				"A relay may be sending %d of them. For the final count, run: postern operations continue %d", racing, result.Operation))
		}
		return nil
	}
}

// recount takes the events that a relay sent before it saw their discard out of
// the operation's count.
func (c *Client) recount(ctx context.Context, result *Result) error {
	if result.Action != discard.name {
		return nil
	}
	err := c.db.Write(context.WithoutCancel(ctx), func(tx *bounded.Tx) error {
		_, j, err := lockJob(tx, result.Operation)
		if result.Changed = j.Changed; err != nil || !j.Provisional {
			return err
		}
		err = tx.Row(`SELECT (SELECT count(*) FROM @schema@.outbox_outcome WHERE discarded_by = @id) +
			(SELECT count(*) FROM @schema@.outbox_request q WHERE operation_id = @id AND NOT `+settledSQL+`)`,
			bounded.Args{"id": result.Operation}).Scan(&result.Changed)
		if err != nil {
			return err
		}
		if late := j.Changed - result.Changed; late > 0 {
			result.Notes = append(result.Notes, fmt.Sprintf("A relay sent %d of them before it saw the discard.", late))
		}
		j.Changed, j.Provisional = result.Changed, false
		return j.save(tx, result.Operation)
	})
	if err != nil {
		return fmt.Errorf("the change is recorded as operation %d, but its count is unknown: %w", result.Operation, err)
	}
	return nil
}
