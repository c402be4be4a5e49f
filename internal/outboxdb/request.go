package outboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Action is what an operator asks of a route's holder.
type Action string

// The actions.
const (
	Retry   Action = "retry"
	Discard Action = "discard"
	Replay  Action = "replay"
)

// unparkedSQL is true of a request q whose event was parked, and has since been
// delivered or discarded.
const unparkedSQL = `(EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = q.position OFFSET 0)
	AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = q.position OFFSET 0))`

const awaitsDiscardSQL = `EXISTS (SELECT FROM @schema@.outbox_request r WHERE r.position = q.position AND r.action = 'discard' OFFSET 0)`

// movedOnSQL is true, for each action, of an event q that it no longer applies to.
var movedOnSQL = map[Action]string{
	Retry:   unparkedSQL + ` OR ` + awaitsDiscardSQL,
	Discard: unparkedSQL,
	// Another replay has got there since the count.
	Replay: `EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = q.position OFFSET 0)
		OR EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = q.position AND d.settled_at > @counted::timestamptz OFFSET 0)`,
}

// LockRequests keeps events on their routes until the transaction ends. Call it
// before finding those to make requests about.
func LockRequests(tx *bounded.Tx) error {
	_, err := tx.Exec(`SELECT @schema@.outbox_lock_requests(true)`, nil)
	return err
}

// Requests asks for one action on some events, in their order.
type Requests struct {
	Action    Action
	Operation int64
	// Counted is when the operation found the events.
	Counted   time.Time
	Positions []int64
	// Due has a time for each position, as RFC 3339.
	Due []string
}

// AddRequests returns how many it added. It leaves out the events that the action no
// longer applies to, or that await it already. The row lock settles a race with
// erasure or retention.
func AddRequests(tx *bounded.Tx, r Requests) (int64, error) {
	return tx.Exec(`
		INSERT INTO @schema@.outbox_request (route, position, action, due_at, operation_id)
		SELECT o.route, q.position, @action, q.due, @operation::bigint
		FROM unnest(@positions::bigint[], @due::text[]::timestamptz[]) WITH ORDINALITY q (position, due, n)
		CROSS JOIN LATERAL (SELECT o.route FROM @schema@.outbox o
		                    WHERE o.position = q.position AND o.content_type <> @erased FOR SHARE) o
		WHERE NOT (`+movedOnSQL[r.Action]+`)
		ORDER BY q.n
		ON CONFLICT (position, action) DO NOTHING`,
		bounded.Args{
			"action": string(r.Action), "operation": r.Operation, "positions": r.Positions, "due": r.Due, "erased": erasedType, "counted": r.Counted,
		})
}

// WaitingDiscards returns, for those of the positions whose discard waits for a
// relay, the operation that asked for it.
func WaitingDiscards(tx *bounded.Tx, positions []int64) (map[int64]int64, error) {
	links, err := bounded.Structs[Link](tx, `SELECT position, operation_id AS operation FROM @schema@.outbox_request
		WHERE position = ANY(@positions::bigint[]) AND action = 'discard'`, bounded.Args{"positions": positions})
	operations := make(map[int64]int64, len(links))
	for _, l := range links {
		operations[l.Position] = l.Operation
	}
	return operations, err
}

// Request is an operation's requests that wait for a relay. The fields are those of ops.Request.
type Request struct {
	Action        string
	Operation     int64
	Actor, Reason string
	At            time.Time
	Events        int64
}

// requestColumnsSQL makes a [Request] of rows q of outbox_request, grouped by action and by their operation op.
const requestColumnsSQL = `q.action, op.id AS operation, op.actor, op.reason, op.created_at AS at, count(*) AS events`

// WaitingRequests returns those about some events, oldest first.
func WaitingRequests(tx *bounded.Tx, positions []int64) ([]Request, error) {
	return bounded.Structs[Request](tx, `SELECT `+requestColumnsSQL+`
		FROM @schema@.outbox_request q JOIN @schema@.operation op ON op.id = q.operation_id
		WHERE q.position = ANY(@positions::bigint[]) GROUP BY q.action, op.id ORDER BY op.id`, bounded.Args{"positions": positions})
}

// Waiting counts an operation's requests that no relay has taken up.
type Waiting struct {
	// Served are those of All on a route that a relay serves.
	All, Served int64
	// Racing are the discards of events that a holder may have in memory, or may read.
	Racing int64
	// Unheld are the routes that [DiscardUnsent] has work on.
	Unheld []string
}

// CountWaiting returns those of an operation.
func CountWaiting(tx *bounded.Tx, operation int64) (w Waiting, err error) {
	c, err := ReadCursors(tx)
	if err != nil {
		return w, err
	}
	var served, held []string
	for _, r := range c.Routes {
		if r.Served || r.Successor != "" {
			served = append(served, r.Name)
		}
		if r.Holder != "" {
			held = append(held, r.Name)
		}
	}
	err = tx.Row(`WITH q AS (SELECT * FROM @schema@.outbox_request WHERE operation_id = @id), unsent AS (
			SELECT u.route FROM (SELECT DISTINCT route FROM q WHERE action = 'discard') r, @schema@.outbox_unsent_discards(r.route) u
			WHERE u.operation_id = @id)
		SELECT count(*), count(*) FILTER (WHERE route = ANY(@served::text[])),
		       (SELECT count(*) FROM unsent) + count(*) FILTER (WHERE action = 'discard' AND route = ANY(@held::text[]) AND EXISTS (
		           SELECT FROM @schema@.outbox_parked p
		           WHERE p.position = q.position AND (p.status = 'HELD' OR p.next_attempt_at <= now()) OFFSET 0)),
		       ARRAY(SELECT DISTINCT route FROM unsent WHERE (route = ANY(@held::text[])) IS NOT TRUE)
		FROM q`,
		bounded.Args{"id": operation, "served": served, "held": held}).Scan(&w.All, &w.Served, &w.Racing, &w.Unheld)
	return w, err
}

// DiscardUnsent carries out the discards of unparked events on routes that nobody holds.
func DiscardUnsent(tx *bounded.Tx, routes []string) error {
	if err := LockRequests(tx); err != nil {
		return err
	}
	_, err := tx.Exec(`SELECT @schema@.outbox_discard_unsent(route) FROM unnest(@routes::text[]) route`, bounded.Args{"routes": routes})
	return err
}

// CountDiscarded counts the events that an operation has discarded, or still will.
func CountDiscarded(tx *bounded.Tx, operation int64) (int64, error) {
	return bounded.Value[int64](tx, `SELECT (SELECT count(*) FROM @schema@.outbox_outcome WHERE discarded_by = @id) +
		(SELECT count(*) FROM @schema@.outbox_request q WHERE operation_id = @id AND NOT `+unparkedSQL+`)`, bounded.Args{"id": operation})
}
