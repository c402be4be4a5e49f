package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/checkpoint"
	"github.com/postern/postern/internal/relay/line"
)

var errLeaseExpired = errors.New("the lease ran out before it could be renewed")

// keeper makes a route's checkpoints and loads its parked rows, one statement at a
// time. After any error the worker must be closed.
type keeper[M any] struct {
	*worker[M]
	expiry   *time.Timer
	released bool
	starts   lineStarts[M]
}

// load reads the route from the database, and returns its last holder unless that
// one released it.
func (k *keeper[M]) load(ctx context.Context, timeout time.Duration) (holder string, err error) {
	stored, err := k.in.db.Load(ctx, k.route.Name, timeout)
	// A route that ran before it knew its former name has passed that name's rows.
	var again []cursor.Range
	if err == nil && k.route.Formerly != "" {
		again, err = k.in.db.Overtaken(ctx, k.route.Formerly, stored.High, timeout)
	}
	if err == nil {
		k.view(func(s *state[M]) { s.restore(time.Now(), k.route, stored, again) })
	}
	return stored.Holder, err
}

// keep holds the route. It returns nil when it is time to hand over.
func (k *keeper[M]) keep(ctx context.Context) error {
	timer := time.NewTimer(0)
	for k.ctx.Err() == nil {
		now := time.Now()
		var due agenda
		k.view(func(s *state[M]) { due = s.agenda(now); k.wakeAt = due.first() })
		if !now.Before(due.handOver) {
			return nil
		}
		// Both get their turn, so that neither starves the other.
		if !now.Before(due.checkpoint) {
			if err := k.checkpoint(ctx); err != nil {
				return err
			}
		}
		if !now.Before(due.load) {
			if err := k.loadDue(ctx); err != nil {
				return err
			}
			if err := k.loadLines(ctx); err != nil {
				return err
			}
		}
		timer.Reset(due.first().Sub(now))
		select {
		case <-timer.C:
		case <-k.work:
		case <-k.ctx.Done():
		}
	}
	return context.Cause(k.ctx)
}

// release closes the worker. Unless keep has failed, it then records the rest and
// frees the lease.
func (k *keeper[M]) release(ctx context.Context, err error) error {
	k.close(err)
	k.expiry.Stop()
	for err == nil && !k.released {
		err = k.checkpoint(ctx)
	}
	return err
}

// checkpoint records progress. The first takes the lease, provided that the route
// has not changed since load.
func (k *keeper[M]) checkpoint(ctx context.Context) error {
	var (
		plan    *checkpoint.Plan
		changes line.Changes
	)
	k.view(func(s *state[M]) { plan, changes = s.plan(time.Now()) })
	plan.Route, plan.Instance = k.route.Name, k.in.id
	plan.Finish()
	receipt, err := k.in.db.Append(ctx, &plan.Checkpoint)
	if err != nil {
		return err
	}
	if k.released = plan.Lease == 0; plan.Requests {
		clear(k.starts) // A row that was passed over for a discard may have stayed.
	}
	k.update(func(now time.Time, s *state[M]) {
		if receipt.Contended {
			// A holder's last checkpoint has nothing in memory to contend with.
			s.stop(now.Add(k.in.StopTimeout))
		}
		switch s.stored(plan, changes, receipt); {
		case s.closed:
		case k.expiry == nil:
			k.expiry = time.AfterFunc(s.sendUntil.Sub(now), func() { k.cancel(errLeaseExpired) })
		default:
			k.expiry.Reset(s.sendUntil.Sub(now))
		}
	})
	for _, e := range receipt.Expired {
		logExpired(k.log, e)
	}
	return nil
}

func (k *keeper[M]) loadDue(ctx context.Context) error {
	var (
		wanted bool
		after  outboxdb.DueMark
		busy   []int64
	)
	k.view(func(s *state[M]) {
		if after, wanted = s.loader.WantsDue(time.Now()); wanted {
			busy = s.lines.Journal.Busy()
		}
	})
	if !wanted {
		return nil
	}
	var rows []line.Row[M]
	next, err := k.in.db.Due(ctx, k.route.Name, after, busy, line.LoadRows, k.collect(&rows))
	if err != nil {
		return err
	}
	k.update(func(now time.Time, s *state[M]) {
		if s.loader.AddDue(now, rows, next); s.loader.CatchUp(now, s.cursor.High()) {
			k.in.poll.Send()
		}
	})
	return nil
}

func (k *keeper[M]) loadLines(ctx context.Context) error {
	var (
		keys  []string
		depth int
	)
	if k.view(func(s *state[M]) { keys, depth = s.loader.TakeKeys() }); keys == nil {
		return nil
	}
	var rows []line.Row[M]
	err := k.in.db.Lines(ctx, k.route.Name, keys, k.starts.take(keys), depth, k.collect(&rows))
	if err != nil {
		return err
	}
	k.starts.note(rows, depth)
	k.update(func(now time.Time, s *state[M]) {
		if err = s.loader.AddLines(now, keys, depth, rows); err != nil {
			k.cancel(err)
		}
	})
	return err
}

// collect returns a function that adds parked rows to a list.
func (k *keeper[M]) collect(rows *[]line.Row[M]) func(outboxdb.Parked, *outboxdb.Row) {
	var paused pauses
	k.view(func(s *state[M]) { paused = s.pauses })
	return func(p outboxdb.Parked, row *outboxdb.Row) {
		r := line.Row[M]{Parked: p}
		if row.Payload != nil {
			// The fetch meets any error again, and reports it.
			r.Message, _ = k.in.Messages.Decode(row, Delivery{Route: k.route.Name, Attempt: p.Attempts + 1, Requeued: true})
		}
		r.Lane = paused.lane(originOf(k.route, k.in.Messages, row, r.Message))
		*rows = append(*rows, r)
	}
}

// lineStarts holds where each long line began at its last load. A line only ever loses
// rows there and gains them at its end.
type lineStarts[M any] map[string]int64

func (s lineStarts[M]) take(keys []string) []int64 {
	starts := make([]int64, len(keys))
	for i, key := range keys {
		starts[i] = s[key]
		delete(s, key)
	}
	return starts
}

// note remembers the lines that filled their depth, and so will be loaded again.
func (s lineStarts[M]) note(rows []line.Row[M], depth int) {
	counts := map[string]int{}
	for _, row := range slices.Backward(rows) {
		if counts[row.Key]++; counts[row.Key] == depth {
			s[row.Key] = row.Line
		}
	}
}
