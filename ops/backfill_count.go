package ops

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"

	"github.com/postern/postern/internal/merge"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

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

// census is what a count has found so far.
type census struct {
	sync.Mutex
	sent       sentKeys
	byStanding map[outboxdb.Standing]int64
	// first has the earliest few of the matched.
	first        []outboxdb.Source
	matched, old int64
	absent       int64
	late         overtaken
}

func newCensus() *census { return &census{byStanding: map[outboxdb.Standing]int64{}} }

func (c *census) add(sources []outboxdb.Source) {
	c.Lock()
	defer c.Unlock()
	for _, s := range sources {
		switch {
		case omitted(s):
			if c.byStanding[s.Standing]++; s.Standing == outboxdb.Present {
				c.absent = min(c.absent, s.Position-1)
			}
		case s.Old:
			c.old++
		}
	}
	sources = slices.DeleteFunc(sources, omitted)
	c.matched += int64(len(sources))
	c.late.add(c.sent, sources)
	c.first = append(c.first, sources[:min(len(sources), 5)]...)
	slices.SortFunc(c.first, func(a, b outboxdb.Source) int { return cmp.Compare(a.Position, b.Position) })
	c.first = c.first[:min(len(c.first), 5)]
}

// count fills in the result, and returns what is expected of the copies' order.
func (b *backfiller) count(ctx context.Context, j job) (forecast []string, err error) {
	var cursors outboxdb.Cursors
	var start int64
	c := newCensus()
	err = b.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		if cursors, err = outboxdb.ReadCursors(tx); err == nil {
			start, err = outboxdb.FirstPosition(tx)
		}
		return err
	})
	if c.absent = cursors.Head; err == nil {
		c.sent, err = b.readSent(ctx, j)
	}
	if err != nil {
		return nil, err
	}
	// Two connections take half of the log each, unless a route's code is to see it in order.
	middle := (start + cursors.Head) / 2
	if b.shaper != nil {
		middle = cursors.Head
	}
	later := make(chan error, 1)
	go func() { later <- b.countStretch(ctx, j, outboxdb.Stretch{After: middle, Until: cursors.Head}, c) }()
	if err := cmp.Or(b.countStretch(ctx, j, outboxdb.Stretch{Until: middle}, c), <-later); err != nil {
		return nil, err
	}
	b.result.Matched, j.Backfill.Absent = c.matched, c.absent
	for _, o := range omissions {
		if n := c.byStanding[o.Standing]; n > 0 {
			b.notef("It leaves out %d that %s.", n, o.words)
		}
	}
	if to, _ := cursors.Route(j.To); to.HighWater > 0 && c.old > 0 {
		b.notef("Retention may have deleted from %q events that it has sent, and %d of these are as old. Any that it had sent are sent again; --since leaves them out.", j.To, c.old)
	}
	return c.late.notes(j.To), b.db.Read(ctx, func(tx *bounded.Tx) error {
		examples, err := describe(tx, c.first, len(c.first))
		return cmp.Or(err, b.result.sample(tx, examples))
	})
}

func (b *backfiller) countStretch(ctx context.Context, j job, rest outboxdb.Stretch, c *census) (err error) {
	for err == nil && rest.After < rest.Until {
		err = b.db.Read(ctx, func(tx *bounded.Tx) error {
			sources, err := j.nextSources(tx, &rest)
			if err == nil {
				_, err = b.shaper.shape(tx, j, sources)
			}
			c.add(sources)
			return err
		})
	}
	return err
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
