package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/merge"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wake"
)

// backfillStage is what a backfill does next. Copies go to the end of the log, and so
// behind live events. Those that they must precede then move into a block of positions
// that lies after every copy, and before whatever writers add from then on.
type backfillStage string

const (
	holding   backfillStage = "hold"    // take the route from its relay
	settling  backfillStage = "settle"  // wait until a round's stretch of the log is whole
	copying   backfillStage = "copy"    // a batch of that stretch
	reserving backfillStage = "reserve" // the block
	planning  backfillStage = "plan"    // list the events that must move
	moving    backfillStage = "move"    // a batch of those
	releasing backfillStage = "release" // the route
)

const (
	// Each round after the first copies what was written during the one before.
	mostRounds = 3
	// leastBlock is twice the moves that the first block has room for.
	leastBlock = 1 << 16
	// lastCheckpoint is how long an idle holder has to record what it has sent.
	lastCheckpoint = 400 * time.Millisecond
)

// backfilling is a backfill's stored progress.
type backfilling struct {
	Stage backfillStage `json:"stage"`
	// Step counts the transactions, so that one which was prepared for an earlier state does nothing.
	Step       int64 `json:"step"`
	Shaped     bool  `json:"shaped,omitempty"`
	KeepTopics bool  `json:"keep_topics,omitempty"`
	// Counted is how many events were confirmed.
	Counted int64     `json:"counted"`
	Late    overtaken `json:"late,omitzero"`
	// Absent is the position up to which the count found none of them on the route.
	Absent int64 `json:"absent,omitempty"`

	// Outbid is the end of the lease that was taken. Until then only the pause holds its relay.
	Outbid time.Time `json:"outbid,omitzero"`

	// The copies are above First. The round goes on from After to Until, and began with Before copied.
	First  int64 `json:"first,omitempty"`
	Round  int   `json:"round,omitempty"`
	After  int64 `json:"after,omitempty"`
	Until  int64 `json:"until,omitempty"`
	Before int64 `json:"before,omitempty"`

	// Block is the last of Width reserved positions. Left counts the moves to make, of
	// a plan that is stored as the operation's selection.
	Block int64 `json:"block,omitempty"`
	Width int   `json:"width,omitempty"`
	Left  int   `json:"left,omitempty"`
}

func (j job) held(operation int64) outboxdb.Backfill {
	return outboxdb.Backfill{Route: j.To, From: j.Filter.Route, Operation: operation}
}

// backfiller carries out one backfill. Several may work on it at once.
type backfiller struct {
	*Client
	result   *Result
	progress func(Result)
	shaper   *shaper

	// sent and plan are loaded once; the plan is that of the block planned.
	sent    sentKeys
	plan    selection
	planned int64
}

// backfillStep is a transaction that changes a job.
type backfillStep func(*bounded.Tx, *job) error

func (b *backfiller) notef(format string, args ...any) {
	b.result.Notes = append(b.result.Notes, fmt.Sprintf(format, args...))
}

func (b *backfiller) carryOut(ctx context.Context) (j job, err error) {
	id := b.result.Operation
	err = b.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		_, j, err = readJob(tx, id)
		return err
	})
	for err == nil && j.Unfinished {
		if s := j.Backfill; s.Shaped && b.shaper == nil && !j.Abandoned && slices.Contains([]backfillStage{holding, settling, copying}, s.Stage) {
			return j, errorf(ErrRefused, "operation %d applies a route's code, so only the program that began it can go on with it; "+
				"run that again, or: postern operations abandon %[1]d", id)
		}
		if j, err = b.advance(ctx, j); pg.SQLState(err) == "55P03" {
			err = b.wait(ctx, "an open transaction that has locked one of the events")
		} else if b.result.Matched, b.result.Changed = j.Matched, j.Changed; err == nil && b.progress != nil {
			b.progress(Result{Action: backfillAction, Operation: id, Matched: j.Matched, Changed: j.Changed})
		}
	}
	if err != nil {
		return j, fmt.Errorf("%w; the route sends nothing until the work is finished: postern operations continue %d", err, id)
	}
	b.result.Matched, b.result.Changed = j.Matched, j.Changed
	return j, nil
}

// advance takes the next step, unless another caller has, and returns the job as it then is.
func (b *backfiller) advance(ctx context.Context, seen job) (j job, err error) {
	step, err := b.prepare(ctx, seen)
	if err == nil {
		err = b.write(ctx, func(tx *bounded.Tx) (err error) {
			if _, j, err = lockJob(tx, b.result.Operation); err != nil || j.Backfill.Step != seen.Backfill.Step {
				return err
			}
			if err := step(tx, &j); err != nil {
				return err
			}
			j.Backfill.Step++
			return j.save(tx, b.result.Operation)
		})
	}
	if err != nil {
		return seen, err
	}
	return j, nil
}

// prepare does the waiting and the long reading that a step needs, in no transaction of its own.
func (b *backfiller) prepare(ctx context.Context, j job) (step backfillStep, err error) {
	switch j.Backfill.Stage {
	case holding:
		return b.hold(ctx, j)
	case settling:
		return b.settle(ctx, j)
	case copying:
		if b.sent == nil {
			b.sent, err = b.readSent(ctx, j)
		}
		return b.copy, err
	case reserving:
		return reserve, nil
	case planning:
		return b.planMoves(ctx, j)
	case moving:
		return b.move, nil
	case releasing:
		return b.release, b.outlast(ctx, j.Backfill.Outbid)
	}
	return nil, errorf(ErrRefused, "the backfill was begun by a later release")
}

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
					j.Backfill.Stage, j.Backfill.Outbid = settling, lease.Until
				}
				return err
			}, err
		}
		if err := b.wait(ctx, fmt.Sprintf("the relay %q to stop sending", lease.Holder)); err != nil {
			return nil, err
		}
	}
}

// awaitWriters returns once every position that has been given out has its row, or never
// will, or once the job has moved on.
func (b *backfiller) awaitWriters(ctx context.Context, j job) error {
	var open []outboxdb.Writer
	for !j.Abandoned {
		var now job
		err := b.write(ctx, func(tx *bounded.Tx) (err error) {
			if _, now, err = readJob(tx, b.result.Operation); err == nil {
				open, err = outboxdb.Writers(tx, open)
			}
			return err
		})
		if err != nil || len(open) == 0 || now.Backfill.Step != j.Backfill.Step {
			return err
		}
		what := fmt.Sprintf("the open transaction of the server process %d, which has enqueued", open[0].PID)
		if open[0].PID == 0 {
			what = fmt.Sprintf("the prepared transaction %d, which has enqueued", open[0].XID)
		}
		if err := b.wait(ctx, what); err != nil {
			return err
		}
	}
	return nil
}

func (b *backfiller) settle(ctx context.Context, j job) (backfillStep, error) {
	var until int64
	err := b.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		until, err = outboxdb.LastIssued(tx)
		return err
	})
	if err == nil {
		err = b.awaitWriters(ctx, j)
	}
	return func(_ *bounded.Tx, j *job) error {
		s := j.Backfill
		s.Stage, s.First, s.Until, s.Before = copying, cmp.Or(s.First, until), until, j.Changed
		s.Round++
		return nil
	}, err
}

func (b *backfiller) copy(tx *bounded.Tx, j *job) error {
	err := b.copyNext(tx, j)
	switch s := j.Backfill; {
	case s.After < s.Until:
	case s.Round == 1 || s.Round < mostRounds && j.Changed > s.Before:
		s.Stage = settling
	default:
		s.Stage = reserving
	}
	return err
}

func reserve(tx *bounded.Tx, j *job) (err error) {
	s := j.Backfill
	s.Stage, s.Width = planning, max(s.Width, leastBlock)
	s.Block, err = outboxdb.Reserve(tx, s.Width)
	return err
}

func (b *backfiller) scan(ctx context.Context, s outboxdb.Scan, each func(key string, e merge.Event)) (err error) {
	for err == nil && s.After < s.Until {
		err = b.db.Read(ctx, func(tx *bounded.Tx) error { return s.Next(tx, each) })
	}
	return err
}

// planMoves looks only at the keys that have more than this backfill's copies, which are in order.
func (b *backfiller) planMoves(ctx context.Context, j job) (backfillStep, error) {
	if err := b.awaitWriters(ctx, j); err != nil {
		return nil, err
	}
	keys := map[string][]merge.Event{}
	scan := outboxdb.Scan{Backfill: j.held(0), Stretch: outboxdb.Stretch{Until: j.Backfill.Block}, ExceptCopiesAbove: j.Backfill.First}
	err := b.scan(ctx, scan, func(key string, _ merge.Event) { keys[key] = nil })
	if len(keys) <= backfillRows { // More cost each statement more than they save.
		scan.Keys = slices.Collect(maps.Keys(keys))
	}
	if scan.ExceptCopiesAbove = 0; err == nil && len(keys) > 0 {
		err = b.scan(ctx, scan, func(key string, e merge.Event) {
			if events, mixed := keys[key]; mixed {
				keys[key] = append(events, e)
			}
		})
	}
	var plan selection
	for _, events := range keys {
		for _, m := range merge.Plan(events) {
			plan = append(plan, uint64(m.Position), uint64(m.Origin))
		}
	}
	return func(tx *bounded.Tx, j *job) error {
		s := j.Backfill
		if s.Left = len(plan) / 2; 2*s.Left > s.Width { // Writers may have the block's first positions.
			s.Stage, s.Width = reserving, 4*s.Left
			return nil
		}
		s.Stage = moving
		return outboxdb.StoreSelection(tx, b.result.Operation, plan.bytes())
	}, err
}

// move makes the last of the moves that are left, at the block's end.
func (b *backfiller) move(tx *bounded.Tx, j *job) (err error) {
	s, held := j.Backfill, j.held(b.result.Operation)
	if s.Left == 0 {
		s.Stage = releasing
		return nil
	}
	if b.planned != s.Block {
		if b.plan, err = loadSelection(tx, held.Operation); err != nil {
			return err
		}
		b.planned = s.Block
	}
	first := max(s.Left-backfillRows, 0)
	var moves []merge.Move
	var positions []int64
	for pair := range slices.Chunk(b.plan[2*first:2*s.Left], 2) {
		moves, positions = append(moves, merge.Move{Position: int64(pair[0]), Origin: int64(pair[1])}), append(positions, int64(pair[0]))
	}
	if err := cmp.Or(outboxdb.ExcludeRepairs(tx), outboxdb.YieldToWriters(tx), requireDiscardsFinished(tx, positions)); err != nil {
		return err
	}
	s.Left = first
	return held.Move(tx, moves, s.Block-int64(len(b.plan)/2-first)+1)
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

func (b *backfiller) release(tx *bounded.Tx, j *job) (err error) {
	held := j.held(b.result.Operation)
	j.Changed, err = held.AddCopied(tx, 0)
	j.Unfinished = false
	return cmp.Or(err, held.End(tx), outboxdb.DropSelection(tx, held.Operation))
}

// abandonBackfill ends the copying. What has been copied must still be put in order.
func (j *job) abandonBackfill(tx *bounded.Tx, operation int64) (err error) {
	s := j.Backfill
	s.Step++
	if j.Changed, err = j.held(operation).AddCopied(tx, 0); err != nil {
		return err
	}
	switch j.Abandoned = true; {
	case j.Changed == 0:
		s.Stage = releasing
	case s.Stage == settling || s.Stage == copying:
		s.Stage = reserving
	}
	return j.save(tx, operation)
}

// finish carries the backfill out, and says how it differs from its count and what keeps the route from sending.
func (b *backfiller) finish(ctx context.Context) error {
	j, err := b.carryOut(ctx)
	if err != nil {
		return err
	} else if j.Abandoned {
		return errAbandoned(b.result.Operation, j)
	}
	b.result.Notes = append(b.result.Notes, j.Backfill.Late.notes(j.To)...)
	if more := j.Changed - j.Backfill.Counted; more > 0 {
		b.notef("%d were enqueued on %q alone after the count. If some writer lacks %q, run the backfill again once all have it.", more, j.Filter.Route, j.To)
	} else if more < 0 {
		b.notef("The others had been removed or given up since the count, or the route has their aggregate's version under another id.")
	}
	return b.db.Read(ctx, func(tx *bounded.Tx) error {
		notes, err := obstacles(tx, Outbox, map[string]bool{j.To: true})
		b.result.Notes = append(b.result.Notes, notes...)
		return err
	})
}
