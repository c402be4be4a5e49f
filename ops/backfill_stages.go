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
)

// backfillStage is what a backfill does next. A round reserves a block of positions, and
// puts there its copies, and then the live events that they must precede. Whoever enqueues
// after the reservation follows the block. So only the transactions that were open at that
// moment are waited for, and while they are, the round has changed nothing and can be given up.
type backfillStage string

const (
	holding   backfillStage = "hold"    // take the route from its relay
	reserving backfillStage = "reserve" // a round's block, if there is work for one
	settling  backfillStage = "settle"  // wait until the log before it is whole
	copying   backfillStage = "copy"    // a batch of that stretch
	planning  backfillStage = "plan"    // list the events that must move
	moving    backfillStage = "move"    // a batch of those
	releasing backfillStage = "release" // the route
)

const (
	// Each round after the first copies what was written during the one before.
	mostRounds = 3
	leastBlock = 1 << 16
	// A row of the log may need a position for its copy and one for a move, and a batch
	// that fails by half wastes some.
	positionsPerRow = 3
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

	// Obstacle is the transaction for which some or all of the copying was given up.
	Obstacle string `json:"obstacle,omitempty"`

	// The copies are above First. The round goes on from After to Until.
	First int64 `json:"first,omitempty"`
	Round int   `json:"round,omitempty"`
	After int64 `json:"after,omitempty"`
	Until int64 `json:"until,omitempty"`

	// Block is sized by Rows, which counts those of the log up to Until.
	Block outboxdb.Block `json:"block,omitzero"`
	Rows  int64          `json:"rows,omitempty"`
	// Left counts the moves to make, of a plan that is stored as the operation's selection.
	Left int `json:"left,omitempty"`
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
	yielded  yielding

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
	var lockedSince time.Time
	for err == nil && j.Unfinished {
		if s := j.Backfill; s.Shaped && b.shaper == nil && !j.Abandoned && slices.Contains([]backfillStage{holding, reserving, settling, copying}, s.Stage) {
			return j, errorf(ErrRefused, "operation %d applies a route's code, so only the program that began it can go on with it; "+
				"run that again, or: postern operations abandon %[1]d", id)
		}
		if j, err = b.advance(ctx, j); pg.SQLState(err) == "55P03" {
			err = b.awaitLock(ctx, j, &lockedSince)
			continue
		}
		lockedSince = time.Time{}
		if b.result.Matched, b.result.Changed = j.Matched, j.Changed; err == nil && b.progress != nil {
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
		return b.reserve(ctx, j)
	case planning:
		return b.planMoves(ctx, j)
	case moving:
		return b.move, nil
	case releasing:
		return b.release, b.outlast(ctx, j.Backfill.Outbid)
	}
	return nil, errorf(ErrRefused, "the backfill was begun by a later release")
}

// reserve begins a later round only for events that were enqueued on the old route alone.
func (b *backfiller) reserve(ctx context.Context, j job) (step backfillStep, err error) {
	work := !j.Abandoned && j.Backfill.Round < mostRounds
	if work && j.Backfill.Round > 0 {
		rest, c := outboxdb.Stretch{After: j.Backfill.After}, newCensus()
		err = b.db.Read(ctx, func(tx *bounded.Tx) (err error) {
			rest.Until, err = outboxdb.LastPosition(tx)
			return err
		})
		if err == nil {
			err = b.countStretch(ctx, j, rest, c)
		}
		work = c.matched > 0
	}
	return func(tx *bounded.Tx, j *job) (err error) {
		s := j.Backfill
		if s.Stage = releasing; work {
			s.Stage = settling
			s.Block, err = outboxdb.Reserve(tx, leastBlock+(positionsPerRow+1)*s.Rows)
		}
		return err
	}, err
}

func (b *backfiller) settle(ctx context.Context, j job) (backfillStep, error) {
	obstacle, err := b.awaitWriters(ctx, j.To, func(tx *bounded.Tx) (bool, error) {
		_, now, err := readJob(tx, b.result.Operation)
		return err == nil && now.Backfill.Step != j.Backfill.Step, err
	})
	if err != nil || obstacle != "" {
		return func(_ *bounded.Tx, j *job) error {
			j.Backfill.Stage, j.Backfill.Obstacle = releasing, obstacle
			return nil
		}, err
	}
	rest, rows := outboxdb.Stretch{After: j.Backfill.Until}, j.Backfill.Rows
	err = b.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		rest.Until, err = j.Backfill.Block.Used(tx)
		return err
	})
	for err == nil && rest.After < rest.Until {
		err = b.db.Read(ctx, func(tx *bounded.Tx) error {
			n, err := outboxdb.CountRows(tx, &rest)
			rows += n
			return err
		})
	}
	return func(_ *bounded.Tx, j *job) error {
		s := j.Backfill
		if s.Stage, s.Until, s.Rows = reserving, rest.Until, rows; positionsPerRow*rows <= s.Block.Last-s.Until {
			s.Stage, s.First, s.Round = copying, cmp.Or(s.First, s.Until), s.Round+1
		}
		return nil
	}, err
}

func (b *backfiller) copy(tx *bounded.Tx, j *job) error {
	s := j.Backfill
	if b.yielded >= stopCopying {
		s.Stage, s.Obstacle, j.Abandoned = planning, "an open transaction that has enqueued an event with the same id or version as a copy", true
		return nil
	}
	err := b.copyNext(tx, j)
	if s.After >= s.Until {
		s.Stage, s.After = planning, s.Block.Last
	}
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
	keys := map[string][]merge.Event{}
	scan := outboxdb.Scan{Backfill: j.held(0), Stretch: outboxdb.Stretch{Until: j.Backfill.Block.Last}, ExceptCopiesAbove: j.Backfill.First}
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
		j.Backfill.Stage, j.Backfill.Left = moving, len(plan)/2
		return outboxdb.StoreSelection(tx, b.result.Operation, plan.bytes())
	}, err
}

// move makes the last of the moves that are left, at the block's end.
func (b *backfiller) move(tx *bounded.Tx, j *job) (err error) {
	s, held := j.Backfill, j.held(b.result.Operation)
	if s.Left == 0 {
		s.Stage = reserving
		return outboxdb.DropSelection(tx, held.Operation)
	}
	if b.planned != s.Block.Last {
		if b.plan, err = loadSelection(tx, held.Operation); err != nil {
			return err
		}
		b.planned = s.Block.Last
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
	return held.Move(tx, moves, s.Block.Last-int64(len(b.plan)/2-first)+1)
}

func (b *backfiller) release(tx *bounded.Tx, j *job) (err error) {
	held := j.held(b.result.Operation)
	j.Changed, err = held.AddCopied(tx, 0)
	j.Unfinished, j.Abandoned = false, j.Abandoned || j.Backfill.Obstacle != ""
	return cmp.Or(err, held.End(tx), outboxdb.DropSelection(tx, held.Operation))
}

// abandonBackfill ends the copying. What has been copied must still be put in order.
func (j *job) abandonBackfill(tx *bounded.Tx, operation int64) (err error) {
	s := j.Backfill
	s.Step++
	if j.Changed, err = j.held(operation).AddCopied(tx, 0); err != nil {
		return err
	}
	switch j.Abandoned = true; s.Stage {
	case holding, reserving, settling:
		s.Stage = releasing
	case copying:
		s.Stage = planning
	case planning, moving, releasing:
	}
	return j.save(tx, operation)
}

// finish carries the backfill out, and says how it differs from its count and what keeps the route from sending.
func (b *backfiller) finish(ctx context.Context) error {
	j, err := b.carryOut(ctx)
	if err != nil {
		return err
	} else if obstacle := j.Backfill.Obstacle; obstacle != "" {
		return errGaveWay(j.To, obstacle, fmt.Sprintf("Operation %d ended with %d events copied, and in order", b.result.Operation, j.Changed))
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
