package outboxdb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Checkpoints of at most smallRows changes share a statement, up to groupSize of them.
// With a commit each, an instance's routes would be bounded by the database's latency.
const (
	smallRows = 50
	groupSize = 100
)

// In a group, a lock on one route must not hold up the others. The WHERE is tested first.
var appendSQL = `SELECT c.i, ` + keysAsBytes("a.freed || x.freed") + `, (a.more OR x.more) IS TRUE, a.contended IS TRUE, x.expired::text
FROM json_to_recordset($1::text::json) AS c (
		i integer, route text, previous bigint, previous_token bigint, token bigint, instance text, lease bigint,
		high bigint, last_line bigint, in_flight text, outage text, anchor bigint, anchor_at timestamptz,
		closed bigint[], firsts bigint[], lasts bigint[], parks json, delivered bigint[], late bigint[], requests boolean, busy bigint[]),
	@schema@.outbox_append(
		c.route, c.previous, c.previous_token, c.token, c.instance, c.lease * interval '1 microsecond',
		c.high, c.last_line, c.in_flight::int8multirange, c.outage, c.anchor, c.anchor_at,
		c.closed, c.firsts, c.lasts, c.parks, c.delivered, c.late, c.requests, c.busy, NULL) a
	LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_expire(c.route, c.busy) WHERE c.requests AND NOT a.more OFFSET 0) x ON true
WHERE NOT $2::boolean OR (SELECT set_config('lock_timeout', '200ms', true)) IS NOT NULL`

// appendArgs is an element of appendSQL's first parameter.
type appendArgs struct {
	I             int          `json:"i"`
	Route         string       `json:"route"`
	Previous      int64        `json:"previous"`
	PreviousToken int64        `json:"previous_token"`
	Token         int64        `json:"token"`
	Instance      string       `json:"instance"`
	Lease         int64        `json:"lease"`
	High          int64        `json:"high"`
	LastLine      int64        `json:"last_line"`
	InFlight      string       `json:"in_flight"`
	Outage        string       `json:"outage"`
	Anchor        int64        `json:"anchor"`
	AnchorAt      time.Time    `json:"anchor_at"`
	Closed        []int64      `json:"closed"`
	Firsts        []int64      `json:"firsts"`
	Lasts         []int64      `json:"lasts"`
	Parks         []*parkGroup `json:"parks,omitempty"`
	Delivered     bigints      `json:"delivered"`
	Late          bigints      `json:"late"`
	Requests      bool         `json:"requests"`
	Busy          bigints      `json:"busy"`
}

// appending is a checkpoint on its way, and its result.
type appending struct {
	*Checkpoint
	receipt Receipt
	done    chan error
}

// grouping holds the small checkpoints that wait for a statement.
type grouping struct {
	turn    chan struct{} // held by whoever makes it
	mu      sync.Mutex
	waiting []*appending
}

// Append stores a checkpoint with all its changes, or nothing. Calls that overlap must
// have the same ctx.
func (db *DB) Append(ctx context.Context, c *Checkpoint) (_ Receipt, err error) {
	a := &appending{c, Receipt{Head: Head{c.Previous.N + 1, rand.Int64()}}, make(chan error, 1)}
	alone := c.Requests || c.rows() > smallRows
	if !alone {
		err = db.storeInGroup(ctx, a)
		alone = pg.SQLState(err) != "" // The error may be another route's.
	}
	if alone {
		err = db.store(ctx, false, a)
	}
	return a.receipt, err
}

func (db *DB) storeInGroup(ctx context.Context, a *appending) error {
	g := &db.small
	g.mu.Lock()
	g.waiting = append(g.waiting, a)
	g.mu.Unlock()
	for len(a.done) == 0 {
		select {
		case err := <-a.done:
			return err
		case g.turn <- struct{}{}:
		}
		g.mu.Lock()
		n := min(len(g.waiting), groupSize)
		group := slices.Clone(g.waiting[:n])
		g.waiting = slices.Delete(g.waiting, 0, n)
		g.mu.Unlock()
		if n > 0 {
			// Two instances that want the same routes then cannot deadlock.
			slices.SortFunc(group, func(a, b *appending) int { return cmp.Compare(a.Route, b.Route) })
			err := db.store(ctx, true, group...)
			for _, member := range group {
				member.done <- err
			}
		}
		<-g.turn
	}
	return <-a.done
}

// store makes the statement, and fills in the receipts.
func (db *DB) store(ctx context.Context, shared bool, group ...*appending) error {
	rows := 0
	for _, a := range group {
		rows += a.rows()
	}
	return db.explainTimeout(ctx, db.control.Do(ctx, callTimeout+time.Duration(rows)*rowTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		args := make([]appendArgs, len(group))
		for i, a := range group {
			args[i] = a.storableBy(conn).args(i, a.receipt.Head.Token)
		}
		list, err := json.Marshal(args)
		if err != nil {
			return err
		}
		return db.query(ctx, conn, func(row pgx.CollectableRow) error {
			var (
				i               int
				freed           [][]byte
				more, contended bool
				expired         []byte
			)
			err := row.Scan(&i, &freed, &more, &contended, &expired)
			r := &group[i].receipt
			r.Freed, r.More, r.Contended = keysOf(freed), more, contended
			if err == nil && expired != nil {
				err = json.Unmarshal(expired, &r.Expired)
			}
			return err
		}, appendSQL, string(list), shared)
	}))
}

func (c *Checkpoint) rows() int {
	return len(c.ClosedGaps) + len(c.NewGaps) + len(c.Parks) + len(c.Delivered) + len(c.Late)
}

func (c *Checkpoint) args(i int, token int64) appendArgs {
	flying := make([]string, len(c.InFlight))
	for i, f := range c.InFlight {
		flying[i] = fmt.Sprintf("[%d,%d]", f.First, f.Last)
	}
	args := appendArgs{
		I: i, Route: c.Route, Previous: c.Previous.N, PreviousToken: c.Previous.Token, Token: token,
		Instance: c.Instance, Lease: c.Lease.Microseconds(), High: c.High, LastLine: c.LastLine,
		InFlight: "{" + strings.Join(flying, ",") + "}", Outage: c.Outage, Anchor: c.Anchor.Position, AnchorAt: c.Anchor.CreatedAt,
		Parks: groupParks(c.Parks), Delivered: c.Delivered, Late: c.Late, Requests: c.Requests, Busy: c.Busy,
	}
	args.Closed, _ = bounds(c.ClosedGaps)
	args.Firsts, args.Lasts = bounds(c.NewGaps)
	return args
}
