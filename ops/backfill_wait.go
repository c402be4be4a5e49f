package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wake"
)

// lastCheckpoint is how long an idle holder has to record what it has sent.
const lastCheckpoint = 400 * time.Millisecond

// yielding is how far a backfill has given way to locks that outlasted its patience.
type yielding int

const (
	passTimers yielding = iota + 1
	stopCopying
)

// wait passes a moment, and says what for.
func (b *backfiller) wait(ctx context.Context, what string) error {
	if b.progress != nil {
		b.progress(Result{
			Action: backfillAction, Operation: b.result.Operation, Matched: b.result.Matched, Changed: b.result.Changed, Notes: []string{"Waiting for " + what + "."},
		})
	}
	if !wake.Sleep(ctx, 50*time.Millisecond) {
		return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
	}
	return nil
}

// hold waits until the route's holder has stopped for the pause, so that none sends an event twice.
func (b *backfiller) hold(ctx context.Context, j job) (backfillStep, error) {
	paused, err := b.now(ctx)
	if err != nil {
		return nil, err
	}
	for idleSince := time.Now(); ; {
		var lease outboxdb.Lease
		var now job
		err := b.db.Read(ctx, func(tx *bounded.Tx) (err error) {
			if lease, err = outboxdb.ReadLease(tx, j.To, paused); err == nil {
				_, now, err = readJob(tx, b.result.Operation)
			}
			return err
		})
		if !lease.Idle {
			idleSince = time.Now()
		}
		if err != nil || lease.Holder == "" || time.Since(idleSince) > lastCheckpoint || now.Backfill.Step != j.Backfill.Step {
			return func(tx *bounded.Tx, j *job) error {
				taken, err := j.held(b.result.Operation).Take(tx, lease)
				if taken {
					j.Backfill.Stage, j.Backfill.Outbid = reserving, lease.Until
				}
				return err
			}, err
		}
		if err := b.wait(ctx, fmt.Sprintf("the relay %q to stop sending", lease.Holder)); err != nil {
			return nil, err
		}
	}
}

// awaitWriters waits until every position that has been given out has its row, or never
// will, or until moot says that it no longer matters. It names the transaction that
// outlasts its patience, if one does.
func (b *backfiller) awaitWriters(ctx context.Context, route string, moot func(*bounded.Tx) (bool, error)) (obstacle string, err error) {
	var open []outboxdb.Writer
	for began := time.Now(); ; {
		err := b.write(ctx, func(tx *bounded.Tx) error {
			over, err := moot(tx)
			if over {
				open = nil
			} else if err == nil {
				open, err = outboxdb.Writers(tx, open)
			}
			return err
		})
		if err != nil || len(open) == 0 {
			return "", err
		}
		what := fmt.Sprintf("the open transaction of the server process %d, which has enqueued", open[0].PID)
		if open[0].PID == 0 {
			what = fmt.Sprintf("the prepared transaction %d, which has enqueued", open[0].XID)
		}
		if over, err := b.outOfPatience(ctx, route, began); err != nil || over {
			return what, err
		}
		if err := b.wait(ctx, what); err != nil {
			return "", err
		}
	}
}

// awaitOldWriters spares a running route a hold that would have to be given up.
func (b *backfiller) awaitOldWriters(ctx context.Context, route string) error {
	obstacle, err := b.awaitWriters(ctx, route, func(tx *bounded.Tx) (bool, error) {
		wanted, err := outboxdb.Wanted(tx, route)
		return !wanted, err
	})
	if err == nil && obstacle != "" {
		err = errGaveWay(route, obstacle, "Nothing has changed")
	}
	return err
}

// awaitLock passes a moment after a step has met a lock.
func (b *backfiller) awaitLock(ctx context.Context, j job, since *time.Time) error {
	if since.IsZero() {
		*since = time.Now()
	}
	if over, err := b.outOfPatience(ctx, j.To, *since); err != nil {
		return err
	} else if over {
		b.yielded, *since = b.yielded+1, time.Time{}
	}
	return b.wait(ctx, "an open transaction that has locked one of the events")
}

func (b *backfiller) outOfPatience(ctx context.Context, route string, since time.Time) (over bool, err error) {
	if time.Since(since) > b.patience {
		err = b.db.Read(ctx, func(tx *bounded.Tx) error {
			over, err = outboxdb.Wanted(tx, route)
			return err
		})
	}
	return over, err
}

func errGaveWay(route, obstacle, outcome string) error {
	return errorf(ErrRefused, "so that %q can go on sending, it has stopped waiting for %s. %s. Run it again when that has ended, or pause the route first, and it will wait",
		route, obstacle, outcome)
}

// outlast returns once the database's clock has passed the end of a lease.
func (b *backfiller) outlast(ctx context.Context, end time.Time) error {
	for {
		now, err := b.now(ctx)
		if err != nil || !now.Before(end) {
			return err
		}
		if err := b.wait(ctx, "the lease of the route's relay to end"); err != nil {
			return err
		}
	}
}

func (b *backfiller) now(ctx context.Context) (now time.Time, err error) {
	err = b.db.Read(ctx, func(tx *bounded.Tx) error {
		now, err = tx.Now()
		return err
	})
	return now, err
}
