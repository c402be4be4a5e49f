package outboxdb

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg/bounded"
)

// Backfill is an unfinished one, which holds its Route.
type Backfill struct {
	Route, From string
	Operation   int64
}

// Backfills returns them all.
func Backfills(tx *bounded.Tx) ([]Backfill, error) {
	return bounded.Structs[Backfill](tx, `SELECT route, source AS "from", operation_id AS operation FROM @schema@.outbox_backfill ORDER BY 1`, nil)
}

// ExcludeRepairs keeps out other backfills, discards and erasures until the transaction ends.
func ExcludeRepairs(tx *bounded.Tx) error {
	_, err := tx.Exec(`SELECT @schema@.outbox_lock_requests(false)`, nil)
	return err
}

func (b Backfill) args() bounded.Args {
	return bounded.Args{"route": b.Route, "from": b.From, "operation": b.Operation}
}

// Begin pauses the route, and keeps retention from both.
func (b Backfill) Begin(tx *bounded.Tx) error {
	if _, err := Pause(tx, pause.Target{Owner: b.Route}, b.Operation); err != nil {
		return err
	}
	return tx.ExecAll(b.args(),
		`INSERT INTO @schema@.outbox_backfill VALUES (@route, @from, @operation)`,
		`DELETE FROM @schema@.outbox_retired WHERE route = @route`,
		`DELETE FROM @schema@.outbox_vacated WHERE position < (SELECT min(position) FROM @schema@.outbox)`)
}

// Unpause removes the pause that Begin made, and no other.
func (b Backfill) Unpause(tx *bounded.Tx) error {
	_, err := tx.Exec(`DELETE FROM @schema@.outbox_pause WHERE route = @route AND operation_id = @operation`, b.args())
	return err
}

// Lease is a route's, as of its checkpoint N. It has no Holder once it has ended.
type Lease struct {
	N      int64
	Holder string
	Until  time.Time
	// Idle means that the holder has heard of the pause, and has no call in flight.
	Idle bool
}

// latestSQL gives one row c: the latest checkpoint of @route, or nulls.
const latestSQL = ` FROM (SELECT) one LEFT JOIN (SELECT * FROM @schema@.outbox_checkpoint WHERE route = @route ORDER BY n DESC LIMIT 1) c ON true`

// ReadLease returns that of a route which was paused before a time.
func ReadLease(tx *bounded.Tx, route string, paused time.Time) (l Lease, err error) {
	err = tx.Row(`SELECT coalesce(c.n, 0), CASE WHEN c.lease_until > now() THEN coalesce(c.holder, '') ELSE '' END, coalesce(c.lease_until, now()),
		coalesce(isempty(c.in_flight) AND (SELECT seen_at FROM @schema@.relay_instance WHERE id = c.holder) > @paused::timestamptz, false)`+latestSQL,
		bounded.Args{"route": route, "paused": paused}).Scan(&l.N, &l.Holder, &l.Until, &l.Idle)
	return l, err
}

// replaceLease appends a checkpoint that changes only the lease: to one that never ends, or
// with no holder to none. It reports false if the route has moved on from l.
func replaceLease(tx *bounded.Tx, route string, l Lease, holder string) (bool, error) {
	return bounded.Value[bool](tx, `SELECT CASE WHEN coalesce(c.n, 0) <> @n::bigint THEN false ELSE @schema@.outbox_write_checkpoint(
		@route, @n::bigint + 1, (random() * 9e18)::bigint, nullif(@holder::text, ''), CASE WHEN @holder::text = '' THEN now() ELSE '9999-01-01Z' END,
		coalesce(c.high_water, 0), coalesce(c.high_water, 0), coalesce(c.last_line, 0), '{}', NULL, NULL, NULL, NULL) END`+latestSQL,
		bounded.Args{"route": route, "n": l.N, "holder": holder})
}

func (b Backfill) holder() string { return fmt.Sprintf("operation %d", b.Operation) }

// Take gives the backfill the route's lease, so that no relay of any release reads the
// route. It reports false if the lease has changed. A holder learns of it only at its next
// checkpoint, so the pause must stay until l has ended.
func (b Backfill) Take(tx *bounded.Tx, l Lease) (bool, error) {
	return replaceLease(tx, b.Route, l, b.holder())
}

// End undoes Begin and Take.
func (b Backfill) End(tx *bounded.Tx) error {
	l, err := ReadLease(tx, b.Route, time.Time{})
	for err == nil && l.Holder == b.holder() { // Another operator's checkpoint may come between.
		if _, err = replaceLease(tx, b.Route, l, ""); err == nil {
			l, err = ReadLease(tx, b.Route, time.Time{})
		}
	}
	if err == nil {
		_, err = tx.Exec(`DELETE FROM @schema@.outbox_backfill WHERE route = @route`, b.args())
	}
	return cmp.Or(err, b.Unpause(tx))
}

// Wanted reports whether a relay would be sending a route, but for any backfill: one that
// has the route is running, and no operator has paused it.
func Wanted(tx *bounded.Tx, route string) (bool, error) {
	return bounded.Value[bool](tx, `SELECT EXISTS (SELECT FROM @schema@.relay_instance i WHERE @route = ANY (routes) AND `+liveRelaySQL+`)
		AND NOT EXISTS (SELECT FROM @schema@.outbox_pause WHERE route = @route AND `+wholeSQL+`
			AND operation_id NOT IN (SELECT operation_id FROM @schema@.outbox_backfill))`, bounded.Args{"route": route})
}

// Writer is an open transaction that has taken a position. A prepared one has no PID.
type Writer struct{ XID, PID int64 }

// Writers returns those that are open: all of them, or if among is not nil, those of it.
func Writers(tx *bounded.Tx, among []Writer) ([]Writer, error) {
	open, err := bounded.Structs[Writer](tx, `SELECT xid, coalesce((SELECT min(pid) FROM pg_stat_activity WHERE backend_xid::text = xid::text), 0) AS pid
		FROM unnest((SELECT xids FROM @schema@.outbox_suspects())) xid`, nil)
	return slices.DeleteFunc(open, func(w Writer) bool {
		return among != nil && !slices.ContainsFunc(among, func(other Writer) bool { return other.XID == w.XID })
	}), err
}

// FirstPosition returns the log's lowest, or zero.
func FirstPosition(tx *bounded.Tx) (int64, error) {
	return bounded.Value[int64](tx, `SELECT coalesce(min(position), 0) FROM @schema@.outbox`, nil)
}

// LastPosition returns the log's highest, or zero.
func LastPosition(tx *bounded.Tx) (int64, error) {
	return bounded.Value[int64](tx, `SELECT coalesce(max(position), 0) FROM @schema@.outbox`, nil)
}

// YieldToWriters has the transaction fail with 55P03 rather than wait long for a row. So
// it is never the application that loses a deadlock.
func YieldToWriters(tx *bounded.Tx) error {
	_, err := tx.Exec(`SET LOCAL lock_timeout = '200ms'`, nil)
	return err
}

// AddCopied counts more copies, and returns the total.
func (b Backfill) AddCopied(tx *bounded.Tx, n int64) (int64, error) {
	return bounded.Value[int64](tx, `UPDATE @schema@.outbox_backfill SET copied = copied + @n::bigint WHERE operation_id = @operation RETURNING copied`,
		bounded.Args{"operation": b.Operation, "n": n})
}
