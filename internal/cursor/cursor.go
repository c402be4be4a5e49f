// Package cursor tracks which positions of the log a route has not read: all
// above a high mark, and gaps below it. It is a pure data structure.
//
// A gap is a position that a transaction took and has not committed. It is
// dropped only by proof: its suspects, the transactions that could own it, have
// all ended in the snapshot of a read that found it empty.
//
// Calls follow the order of what they describe: a read asks for [Cursor.Gaps]
// and all above [Cursor.High], and its page is applied before the next call of
// [Cursor.Suspect]. A read may also begin once the one before has its snapshot, and ask
// for what that [Page.Leaves]. It is applied after that one, and only if that was accepted.
package cursor

import (
	"cmp"
	"math"
	"slices"
)

// End is the Through of a page that reached the end of the log.
const End = math.MaxInt64

// A few gaps cost a read less than leaving them out does, since each suspect
// that ends then wastes a page. A wide one may be full of uncommitted rows, which a
// read must step over, so it counts once more for each wideGap positions.
const (
	restAbove = 64
	wideGap   = 128
)

// Snapshot says which transactions had ended when a read began.
type Snapshot struct {
	// Xmax is the lowest id from which none had ended.
	Xmax uint64
	// Running lists the lower ids that had not.
	Running []uint64
}

// Ended reports whether a transaction had.
func (s Snapshot) Ended(xid uint64) bool { return xid < s.Xmax && !slices.Contains(s.Running, xid) }

// Page is what one read found.
type Page struct {
	Snapshot Snapshot
	// Present holds the positions found, in order. It may hold more than this
	// cursor asked for.
	Present []Range
	// Through is the last position found, if the read stopped there, or End.
	Through int64
	// Issued is the highest position given out, if the read found none.
	Issued int64
}

// Leaves returns what is still unread after the page, of normalized gaps and all above high.
func (p Page) Leaves(gaps []Range, high int64) (left []Range, _ int64) {
	runs := p.Present
	if n := len(runs); n > 0 && runs[n-1].Last > high {
		gaps, high = append(slices.Clip(gaps), Range{high + 1, runs[n-1].Last}), runs[n-1].Last
	}
	for _, g := range gaps {
		runs = subtract(g, runs, func(r Range) { left = append(left, r) })
	}
	return left, high
}

type gap struct {
	Range
	listed   bool
	suspects []uint64 // shared between gaps, so never changed in place
}

func (g gap) cost() int { return 1 + int((g.Last-g.First)/wideGap) }

// cohort holds gaps that are left out of reads until one of their suspects ends.
type cohort struct {
	suspects []uint64
	gaps     []Range // only appended to
}

// Cursor is the set of positions that one route has yet to read.
type Cursor struct {
	high    int64
	active  []gap // sorted
	resting []cohort
	// RestAbove is the number of gaps in a read past which old ones are left out.
	RestAbove int
}

// New returns a cursor from a stored mark and its normalized gaps.
func New(high int64, gaps []Range) *Cursor {
	c := &Cursor{high: high, RestAbove: restAbove}
	for _, r := range gaps {
		c.active = append(c.active, gap{Range: r})
	}
	return c
}

// High returns the highest position read.
func (c *Cursor) High() int64 { return c.high }

// Gaps appends the gaps that the next read must cover.
func (c *Cursor) Gaps(to []Range) []Range {
	for _, g := range c.active {
		to = append(to, g.Range)
	}
	return to
}

// Unread returns every gap, in lists that the cursor will not change. It takes
// no time for gaps that are left out of reads.
func (c *Cursor) Unread() [][]Range {
	lists := [][]Range{c.Gaps(nil)}
	for _, old := range c.resting {
		lists = append(lists, old.gaps)
	}
	return lists
}

// Unlisted counts the gaps that wait for [Cursor.Suspect], wide ones many times.
func (c *Cursor) Unlisted() int {
	n := 0
	for _, g := range c.active {
		if !g.listed {
			n += g.cost()
		}
	}
	return n
}

// Suspect names the transactions that may own the gaps seen so far.
func (c *Cursor) Suspect(xids []uint64) {
	for i := range c.active {
		if g := &c.active[i]; !g.listed {
			g.listed, g.suspects = true, xids
		}
	}
}

// Accepts reports whether a page read in this snapshot may be used. If not, it
// could show a key's later event while an earlier one sits in a gap that was left
// out; that gap is now back in Gaps.
func (c *Cursor) Accepts(s Snapshot) bool {
	before := len(c.resting)
	c.resting = slices.DeleteFunc(c.resting, func(old cohort) bool {
		if !slices.ContainsFunc(old.suspects, s.Ended) {
			return false
		}
		for _, r := range old.gaps {
			c.active = append(c.active, gap{r, true, old.suspects})
		}
		return true
	})
	if len(c.resting) == before {
		return true
	}
	slices.SortFunc(c.active, func(a, b gap) int { return cmp.Compare(a.First, b.First) })
	return false
}

// Wants reports whether a row of an accepted page is new. Ask before Advance.
func (c *Cursor) Wants(position int64) bool {
	if position > c.high {
		return true
	}
	i, _ := slices.BinarySearchFunc(c.active, position, func(g gap, p int64) int { return cmp.Compare(g.Last, p) })
	return i < len(c.active) && c.active[i].First <= position
}

// Advance moves past an accepted page.
func (c *Cursor) Advance(page Page) {
	var active []gap
	var before, after []uint64 // neighbours mostly share their suspects
	cost := 0
	for _, g := range c.active {
		cost += g.cost()
	}
	crowded, runs := cost > c.RestAbove, page.Present
	for _, g := range c.active {
		runs = subtract(g.Range, runs, func(r Range) {
			if !g.listed || r.Last > page.Through {
				active = append(active, gap{r, g.listed, g.suspects})
				return
			}
			if !slices.Equal(before, g.suspects) {
				before, after = g.suspects, slices.DeleteFunc(slices.Clone(g.suspects), page.Snapshot.Ended)
			}
			switch {
			case len(after) == 0:
			case crowded:
				c.rest(r, after)
			default:
				active = append(active, gap{r, true, after})
			}
		})
	}
	if n := len(page.Present); n > 0 && page.Present[n-1].Last > c.high {
		top := page.Present[n-1].Last
		subtract(Range{c.high + 1, top}, runs, func(r Range) { active = append(active, gap{Range: r}) })
		c.high = top
	}
	c.active = active
}

func (c *Cursor) rest(r Range, suspects []uint64) {
	i := slices.IndexFunc(c.resting, func(old cohort) bool { return slices.Equal(old.suspects, suspects) })
	if i < 0 {
		i, c.resting = len(c.resting), append(c.resting, cohort{suspects: suspects})
	}
	c.resting[i].gaps = append(c.resting[i].gaps, r)
}
