package ops

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// A backfill's batch goes through so many rows of the log, and copies about so many bytes.
const (
	backfillRows  = 5000
	backfillBytes = 16 << 20
)

// unmatched is the standing of an event that the route's Match or Reshape leaves out.
const unmatched outboxdb.Standing = "unmatched"

func omitted(s outboxdb.Source) bool {
	return s.Standing != outboxdb.Plain && s.Standing != outboxdb.Timer && s.Standing != outboxdb.Fired
}

func (j job) copying() outboxdb.Copying {
	asked := len(j.Filter.IDs) > 0 || slices.Contains(j.Filter.Statuses, StatusDiscarded)
	return outboxdb.Copying{Route: j.To, Topic: j.ToTopic, Absent: j.Backfill.Absent, Discarded: asked}
}

// nextSources returns the first selected events of a stretch, and takes their part off it.
func (j job) nextSources(tx *bounded.Tx, rest *outboxdb.Stretch) (sources []outboxdb.Source, err error) {
	f, part := j.Filter, *rest
	if len(f.IDs)+len(f.Statuses) > 0 || f.ByDelivery || cmp.Or(f.AggregateID, f.CorrelationID, f.ErrorCode, f.Cause) != "" {
		var found []Event
		if found, err = findOutbox(tx, f, walk{after: &place{Position: rest.After}, ascending: true, limit: changeBatch[Outbox]}); len(found) == changeBatch[Outbox] {
			part.Until = min(part.Until, found[len(found)-1].Position)
		}
		part.Only = append([]int64{}, positionsOf(slices.DeleteFunc(found, func(e Event) bool { return e.Position > part.Until }))...)
	} else {
		part, err = outboxdb.NextStretch(tx, part, backfillRows)
	}
	if err == nil {
		sources, err = j.copying().Sources(tx, f.forOutbox(walk{}), part)
	}
	rest.After = part.Until
	size := 0
	for i, s := range sources {
		if !omitted(s) {
			size += s.Size
		}
		if size > backfillBytes {
			rest.After = s.Position
			return sources[:i+1], err
		}
	}
	return sources, err
}

// describe returns the events of the first few sources.
func describe(tx *bounded.Tx, sources []outboxdb.Source, most int) ([]Event, error) {
	if most = min(most, len(sources)); most == 0 {
		return nil, nil
	}
	return findOutbox(tx, Filter{}, walk{positions: outboxdb.Positions(sources[:most]), ascending: true, limit: most})
}

// copyNext copies a job's next batch.
func (b *backfiller) copyNext(tx *bounded.Tx, j *job) error {
	s := j.Backfill
	if err := cmp.Or(requireRelayed(tx, backfillAction, j.To), outboxdb.ExcludeRepairs(tx), outboxdb.YieldToWriters(tx)); err != nil {
		return err
	}
	rest := outboxdb.Stretch{After: s.After, Until: s.Until}
	sources, err := j.nextSources(tx, &rest)
	if timers := outboxdb.Positions(sources, outboxdb.Timer); err == nil && len(timers) > 0 {
		var locked []int64
		if locked, err = outboxdb.TouchTimers(tx, timers, b.yielded >= passTimers); err == nil { // Some may have been cancelled since.
			if len(locked) > 0 {
				s.Obstacle = "an open transaction that is cancelling or moving a timer, which was left out"
			}
			sources = slices.DeleteFunc(sources, func(s outboxdb.Source) bool {
				_, passed := slices.BinarySearch(locked, s.Position)
				return passed || omitted(s)
			})
			sources, err = j.copying().Sources(tx, outboxdb.Filter{}, outboxdb.Stretch{Only: outboxdb.Positions(sources)})
		}
	}
	if err != nil {
		return err
	}
	shaped, err := b.shaper.shape(tx, *j, sources)
	if s.After, sources = rest.After, slices.DeleteFunc(sources, omitted); err != nil || len(sources) == 0 {
		return err
	}
	named, err := describe(tx, sources, maxNamed-len(j.Events))
	if err != nil {
		return err
	}
	j.name(named)
	s.Late.add(b.sent, sources)
	j.Changed, err = b.copyInHalves(tx, *j, sources, shaped)
	j.Matched = max(j.Matched, j.Changed)
	return err
}

// copyInHalves returns the total copied so far. The indexes keep one server process busy, so
// a second connection, if one is to be had, takes half of the keys. It may commit although tx
// does not; the batch is then made again, and finds those present.
func (b *backfiller) copyInHalves(tx *bounded.Tx, j job, sources []outboxdb.Source, shaped []outboxdb.NewRow) (total int64, err error) {
	var halves [2]struct {
		sources []outboxdb.Source
		shaped  []outboxdb.NewRow
	}
	for i, s := range sources {
		half := &halves[0] // A timer's copy must commit with its lock.
		if len(sources) >= backfillRows/10 && s.Standing != outboxdb.Timer && (s.Key == "" && i%2 == 1 || s.Key != "" && hashKey(s.Key)%2 == 1) {
			half = &halves[1]
		}
		if half.sources = append(half.sources, s); shaped != nil {
			half.shaped = append(half.shaped, shaped[i])
		}
	}
	used, err := j.Backfill.Block.Used(tx)
	if err != nil {
		return 0, err
	}
	held, middle := j.held(b.result.Operation), used+int64(len(halves[0].sources))
	ctx, cancel := context.WithCancel(tx.Context())
	defer cancel()
	var taken atomic.Bool
	second := make(chan error, 1)
	if halves[1].sources != nil {
		go func() {
			second <- b.db.Write(ctx, func(tx *bounded.Tx) error {
				if err := outboxdb.YieldToWriters(tx); err != nil || taken.Swap(true) {
					return err
				}
				n, err := j.copying().Copy(tx, halves[1].sources, halves[1].shaped, middle)
				if err == nil {
					_, err = held.AddCopied(tx, n)
				}
				return err
			})
		}()
	}
	copied, err := j.copying().Copy(tx, halves[0].sources, halves[0].shaped, used)
	var rest int64
	if taken.Swap(true) {
		err = cmp.Or(err, <-second)
	} else if err == nil && halves[1].sources != nil {
		rest, err = j.copying().Copy(tx, halves[1].sources, halves[1].shaped, middle)
	}
	if err != nil {
		return 0, err
	}
	return held.AddCopied(tx, copied+rest)
}
