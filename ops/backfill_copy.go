package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/merge"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// A backfill's batch goes through so many rows of the log, and copies about so many bytes.
const (
	backfillRows  = 5000
	backfillBytes = 16 << 20
)

// unmatched is the standing of an event that the route's Match or Reshape leaves out.
const unmatched outboxdb.Standing = "unmatched"

// omissions word the standings that keep an event from being copied.
var omissions = []struct {
	outboxdb.Standing
	words string
}{
	{outboxdb.Present, "the route already has"},
	{unmatched, "the route's Match or Reshape skips"},
	{outboxdb.Discarded, "were discarded; --status discarded selects those"},
	{outboxdb.Withdrawn, "are cancelled or expired"},
	{outboxdb.Erased, "are erased"},
	{outboxdb.SecondTopic, "repeat an event for a second topic; --keep-topics takes those in"},
}

func omitted(s outboxdb.Source) bool {
	return s.Standing != outboxdb.Plain && s.Standing != outboxdb.Timer && s.Standing != outboxdb.Fired
}

func (j job) copying() outboxdb.Copying {
	return outboxdb.Copying{Route: j.To, Topic: j.ToTopic, Discarded: len(j.Filter.IDs)+len(j.Filter.Statuses) > 0}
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

// count fills in the result, and returns what is expected of the copies' order.
func (b *backfiller) count(ctx context.Context, j job) (forecast []string, err error) {
	var rest outboxdb.Stretch
	var hasSent bool
	err = b.db.Read(ctx, func(tx *bounded.Tx) error {
		c, err := outboxdb.ReadCursors(tx)
		to, _ := c.Route(j.To)
		hasSent, rest.Until = to.HighWater > 0, c.Head
		return err
	})
	if err != nil {
		return nil, err
	}
	sent, err := b.readSent(ctx, j)
	var late overtaken
	var old int64
	left := map[outboxdb.Standing]int64{}
	for err == nil && rest.After < rest.Until {
		err = b.db.Read(ctx, func(tx *bounded.Tx) error {
			sources, err := j.nextSources(tx, &rest)
			if err == nil {
				_, err = b.shaper.shape(tx, j, sources)
			}
			for _, s := range sources {
				if left[s.Standing]++; !omitted(s) && s.Old && hasSent {
					old++
				}
			}
			sources = slices.DeleteFunc(sources, omitted)
			b.result.Matched += int64(len(sources))
			late.add(sent, sources)
			examples, failure := describe(tx, sources, 5-len(b.result.Samples))
			return cmp.Or(err, failure, b.result.sample(tx, examples))
		})
	}
	for _, o := range omissions {
		if left[o.Standing] > 0 {
			b.notef("It leaves out %d that %s.", left[o.Standing], o.words)
		}
	}
	if old > 0 {
		b.notef("Retention may have deleted from %q events that it has sent, and %d of these are as old. Any that it had sent are sent again; --since leaves them out.", j.To, old)
	}
	return late.notes(j.To), err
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
		if err = outboxdb.TouchTimers(tx, timers); err == nil { // Some may have been cancelled since.
			sources = slices.DeleteFunc(sources, omitted)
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
	held := j.held(b.result.Operation)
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
				n, err := j.copying().Copy(tx, halves[1].sources, halves[1].shaped)
				if err == nil {
					_, err = held.AddCopied(tx, n)
				}
				return err
			})
		}()
	}
	copied, err := j.copying().Copy(tx, halves[0].sources, halves[0].shaped)
	var rest int64
	if taken.Swap(true) {
		err = cmp.Or(err, <-second)
	} else if err == nil && halves[1].sources != nil {
		rest, err = j.copying().Copy(tx, halves[1].sources, halves[1].shaped)
	}
	if err != nil {
		return 0, err
	}
	return held.AddCopied(tx, copied+rest)
}

// keyHash stands for a key, of which a backfill may meet millions.
type keyHash uint64

var keySeed = maphash.MakeSeed()

func hashKey(key string) keyHash { return keyHash(maphash.String(keySeed, key)) }

// sentKeys has the origin of the latest event that a route has sent of each key.
type sentKeys map[keyHash]int64

func (b *backfiller) readSent(ctx context.Context, j job) (sentKeys, error) {
	sent := sentKeys{}
	return sent, b.scan(ctx, outboxdb.Scan{Backfill: j.held(0), Stretch: outboxdb.Stretch{Until: 1 << 62}, Sent: true}, func(key string, e merge.Event) {
		sent[hashKey(key)] = max(sent[hashKey(key)], e.Origin)
	})
}

// overtaken counts the copies that come too late for their key's order.
type overtaken struct {
	Events int64 `json:"events"`
	// key is that of one. It is not stored, since it may be personal data.
	key string
}

func (o *overtaken) add(sent sentKeys, sources []outboxdb.Source) {
	for _, s := range sources {
		if len(sent) > 0 && s.Key != "" && s.Origin < sent[hashKey(s.Key)] {
			o.Events, o.key = o.Events+1, cmp.Or(o.key, s.Key)
		}
	}
}

func (o overtaken) notes(route string) []string {
	if o.Events == 0 {
		return nil
	}
	note := fmt.Sprintf("OUT OF ORDER: %d of them will arrive after a later event of the same key, which %q has already sent", o.Events, route)
	if o.key != "" {
		note += fmt.Sprintf(", as for the key %q", o.key)
	}
	return []string{note + ". A consumer that keeps each key's last event would go back to an old one."}
}

// shaper applies a route's code to stored events. The nil one leaves them as they are.
type shaper struct {
	writer *core.Writer
	topic  string
}

func newShaper(b Backfill) (*shaper, error) {
	if !b.shaped() {
		return nil, nil
	}
	s, route := new(shaper), b.Route
	route.Auxiliary, route.Reshape = false, func(m *core.Message) error {
		if m.Topic = s.topic; b.Route.Reshape == nil {
			return nil
		}
		return b.Route.Reshape(m)
	}
	var err error
	if s.writer, err = core.NewWriter(core.WriterConfig{Source: "backfill", Routes: []core.Route{route}}); err != nil {
		return nil, errorf(ErrInvalid, "%s", Message(err))
	}
	return s, nil
}

// shape returns the row to store for each source that is not omitted, and marks those that the route skips.
func (s *shaper) shape(tx *bounded.Tx, j job, sources []outboxdb.Source) (rows []outboxdb.NewRow, err error) {
	if s == nil {
		return nil, nil
	}
	pending := map[int64]*outboxdb.Source{}
	var positions []int64
	for i := range sources {
		if source := &sources[i]; !omitted(*source) {
			pending[source.Position], positions = source, append(positions, source.Position)
		}
	}
	err = outboxdb.ReadRows(tx, positions, func(row *outboxdb.Row) error {
		var e wire.Event
		if err := row.Fill(&e, slices.Clone(row.Payload)); err != nil {
			return errorf(ErrRefused, "event %q: %v", row.ID, err)
		}
		s.topic = cmp.Or(j.ToTopic, row.Topic)
		// The caller's context would give the events its trace and its cause.
		messages, err := s.writer.Prepare(context.Background(), core.Event(e))
		if errors.Is(err, core.ErrNoRoute) {
			return nil
		} else if err != nil {
			return fmt.Errorf("event %q: %w", row.ID, err)
		}
		m := &messages[0]
		rows, pending[row.Position].Key = append(rows, outboxdb.RowFor(m.Route, m.Topic, (*wire.Event)(&m.Event))), m.Key
		delete(pending, row.Position)
		return nil
	})
	for _, source := range pending {
		source.Standing = unmatched
	}
	return rows, err
}
