package outboxdb

import (
	"context"
	"time"

	"github.com/postern/postern/internal/cursor"
)

// Head is a route's latest checkpoint, which the next one must name.
type Head struct{ N, Token int64 }

// State is what a route's holder starts from.
type State struct {
	Head Head
	// Holder is the last one, unless it released the lease.
	Holder         string
	High, LastLine int64
	Gaps           []cursor.Range
	Anchor         Anchor
	// Blocked keys wait for a FAILED or DEAD row. Freed ones have only HELD rows.
	Blocked, Freed []string
}

const cursorSQL = `SELECT coalesce(n, 0), coalesce(token, 0), coalesce(holder, ''), coalesce(high_water, 0),
	coalesce(last_line, 0), coalesce(anchor, 0), (extract(epoch FROM coalesce(anchor_at, 'epoch')) * 1e6)::bigint,
	firsts, lasts FROM @schema@.outbox_cursor($1::text)`

var keysSQL = `SELECT after, ` + keysAsBytes("blocked") + `, ` + keysAsBytes("freed") + ` FROM @schema@.outbox_keys($1::text, 5000, $2::text)`

// Load reads a route's state, its keys a page at a time. The pages agree unless the
// route gets another checkpoint, and then [DB.Append] refuses the state's Head.
func (db *DB) Load(ctx context.Context, route string, timeout time.Duration) (State, error) {
	var s State
	var firsts, lasts []int64
	var anchorAt int64 // a number, because the server's DateStyle shapes a time's text
	err := db.call(ctx, db.loads, timeout, into(&s.Head.N, &s.Head.Token, &s.Holder, &s.High, &s.LastLine,
		&s.Anchor.Position, &anchorAt, &firsts, &lasts), cursorSQL, route)
	for after := new(""); after != nil && err == nil; {
		var blocked, freed [][]byte
		err = db.call(ctx, db.loads, timeout, into(&after, &blocked, &freed), keysSQL, route, *after)
		s.Blocked, s.Freed = append(s.Blocked, keysOf(blocked)...), append(s.Freed, keysOf(freed)...)
	}
	if err != nil {
		return State{}, err
	}
	s.Gaps, s.Anchor.CreatedAt = cursor.Normalize(ranges(firsts, lasts), cursor.End), time.UnixMicro(anchorAt).UTC()
	return s, nil
}

// Checkpoint is a route's progress since Previous.
type Checkpoint struct {
	Route, Instance string
	Previous        Head
	// Lease is how long the instance holds the route from now. Zero releases it.
	Lease          time.Duration
	High, LastLine int64
	InFlight       []cursor.Range
	Outage         string
	Anchor         Anchor

	ClosedGaps, NewGaps []cursor.Range
	Parks               []Park
	// Delivered rows were parked. Late ones were below an earlier High.
	Delivered, Late []int64

	// Requests has operators' requests, changes to timers and expiry applied, except to Busy rows.
	Requests bool
	Busy     []int64
}

// Receipt is the result of a checkpoint.
type Receipt struct {
	Head Head
	// Freed lists the keys whose blocker was discarded, or has expired.
	Freed   []string
	Expired []Expired
	// More requests wait. Contended means that one would discard a busy row.
	More, Contended bool
}

// Expired is an event that a checkpoint has recorded as such. Its tags are outbox_expire's names.
type Expired struct {
	Position      int64  `json:"position"`
	ID            string `json:"id"`
	Type          string `json:"event_type"`
	Topic         string `json:"topic"`
	AggregateType string `json:"aggregate_type"`
	AggregateID   string `json:"aggregate_id"`
	CorrelationID string `json:"correlation_id"`
	Attempts      int    `json:"attempt_count"`
}

const thinSQL = `SELECT @schema@.outbox_thin($1::text, $2::bigint, (SELECT max(n) FROM @schema@.outbox_checkpoint WHERE route = $1::text))`

// Thin deletes some of a route's needless checkpoints, from a number on. It returns where
// to go on, which is from after an error, and whether there may be more to do now.
func (db *DB) Thin(ctx context.Context, route string, from int64) (next int64, more bool, err error) {
	if err = db.call(ctx, db.loads, callTimeout, into(&next), thinSQL, route, from); err != nil {
		return from, false, err
	}
	return next, next > from, nil
}
