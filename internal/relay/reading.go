package relay

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
	"github.com/postern/postern/internal/slab"
)

// sharedPages bulk pages take at most a third of the instance's memory for messages.
const sharedPages = 4

// reading is one read of the log for a group of routes. It changes none of them, so it
// may run beside the one before.
type reading[M any] struct {
	in     *instance[M]
	group  []*feed[M]
	byName map[string]int // the group's index for each name that is read
	pass   outboxdb.Pass
	began  time.Time
	room   int // for messages, in bytes

	// found is closed once page and newest are set, which is before the rows come.
	found  chan struct{}
	page   cursor.Page
	newest outboxdb.Anchor

	// done is closed once the rest are.
	done        chan struct{}
	rows        [][]arrival[M] // by route
	count, size int
	err         error

	// These are nil unless the pass is shared.
	entries  *slab.Of[window.Entry[M]]
	messages *slab.Of[M]
	payloads *slab.Bytes
}

// newReading plans a read for a group, which is sorted by position. If before is not nil,
// it has found its page, which the routes have yet to take.
func (r *reader[M]) newReading(group []*feed[M], before *reading[M]) *reading[M] {
	g := &reading[M]{
		in: r.in, group: group, byName: make(map[string]int, len(group)), began: time.Now(), room: r.in.budget.Page(),
		found: make(chan struct{}), done: make(chan struct{}), rows: make([][]arrival[M], len(group)),
	}
	pass := outboxdb.Pass{High: cursor.End, Bulk: group[0].bulk}
	for i, f := range group {
		g.rows[i] = f.spareRows()
		f.view(func(s *state[M]) {
			pass.High = min(pass.High, s.cursor.High())
			if pass.Gaps = s.cursor.Gaps(pass.Gaps); !slices.Contains(pass.Anchors, s.anchor) {
				pass.Anchors = append(pass.Anchors, s.anchor)
			}
		})
		// Both names in one pass keep a renamed route's events in one order.
		if g.byName[f.route.Name] = i; f.route.Formerly != "" {
			g.byName[f.route.Formerly] = i
		}
	}
	pass.Routes = slices.Collect(maps.Keys(g.byName))
	pass.Gaps = cursor.Normalize(pass.Gaps, pass.High)
	if before != nil {
		pass.Gaps, pass.High = before.page.Leaves(pass.Gaps, pass.High)
		pass.Anchors = append(pass.Anchors, before.newest)
	}
	if pass.Bulk > 0 {
		g.room /= 2
		if pass.Shared = r.mayShare(pass); pass.Shared {
			g.entries, g.messages, g.payloads = new(slab.Of[window.Entry[M]]), new(slab.Of[M]), new(slab.Bytes)
		}
	}
	g.pass = pass
	return g
}

// mayShare reports whether a bulk read's events may share memory. Those that do are freed
// with the last of them, so no route may have left one far from this part of the log.
func (r *reader[M]) mayShare(pass outboxdb.Pass) bool {
	reach := int64(sharedPages * pass.Bulk)
	return !slices.ContainsFunc(r.held(), func(f *feed[M]) (far bool) {
		f.view(func(s *state[M]) {
			oldest, open := s.window.Oldest()
			far = open && (oldest < pass.High-reach || oldest > pass.High+reach)
		})
		return far
	})
}

// run makes the read.
func (g *reading[M]) run(ctx context.Context) {
	defer close(g.done)
	var stray error
	err := g.in.db.Read(ctx, g.pass, func(page cursor.Page, newest outboxdb.Anchor) {
		g.page, g.newest = page, newest
		close(g.found)
	}, func(row *outboxdb.Row) {
		g.count, g.size = g.count+1, g.size+min(row.Size, outboxdb.InlineBytes)+row.TextSize+window.MessageBytes
		if i, asked := g.byName[row.Route]; asked {
			g.rows[i] = append(g.rows[i], g.arrivalOf(g.group[i].route, row))
		} else {
			stray = fmt.Errorf("the event at position %d came back under the route %+q, which was not asked for", row.Position, row.Route)
		}
	})
	g.err = cmp.Or(err, stray)
}

// arrivalOf keeps a row's message only if there is room, and the row has it.
func (g *reading[M]) arrivalOf(route *Route[M], row *outboxdb.Row) arrival[M] {
	a := arrival[M]{Entry: g.entries.New(), expiresAt: row.ExpiresAt, former: row.Route != route.Name}
	var message *M
	if row.AvailableAt.After(row.CreatedAt) {
		a.delayedUntil = row.AvailableAt
	} else if g.size < g.room && row.Payload != nil {
		message = g.messages.New()
		if g.in.Messages.Fill(message, row, g.payloads.Clone(row.Payload), Delivery{Route: route.Name, Attempt: 1}) != nil {
			message = nil // The fetch meets the error again, and reports it.
		}
	}
	a.origin = originOf(route, g.in.Messages, row, message)
	a.Init(row.Position, row.Key, message, row.Size, row.TextSize)
	return a
}

// unfinished waits for a bulk read's page, and reports whether it stops short of the log's end.
func (g *reading[M]) unfinished() bool {
	select {
	case <-g.found:
	case <-g.done:
		if g.err != nil {
			return false
		}
	}
	return g.page.Through != cursor.End
}

// nextBulk returns how many positions the next read should find, if bulk suits it. Two
// such pages take the room of one other.
func (g *reading[M]) nextBulk() int {
	if g.page.Through == cursor.End || g.count <= outboxdb.PageRows/2 {
		return 0
	}
	const slack = 1.05 // for rows that are larger than these
	rows := int(float64(g.in.budget.Page()/2) / slack / float64(g.size/g.count))
	if rows < outboxdb.PageRows {
		return 0
	}
	return min(rows, outboxdb.BulkRows)
}
