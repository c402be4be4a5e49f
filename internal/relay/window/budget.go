package window

import "sync/atomic"

// Budget divides an instance's memory for messages. A quarter is split evenly
// between the routes, so that none can be starved; half goes to whichever need it;
// and a quarter is for bodies fetched just before they are sent.
//
// Routes use it concurrently.
type Budget struct {
	limit                    int64
	routes, windows, fetched atomic.Int64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(limit int) *Budget { return &Budget{limit: int64(limit)} }

// SetRoutes says how many routes share the budget.
func (b *Budget) SetRoutes(n int) { b.routes.Store(int64(n)) }

// Routes returns how many do.
func (b *Budget) Routes() int { return int(b.routes.Load()) }

// Page returns the most bytes of messages to keep from one read.
func (b *Budget) Page() int { return int(b.limit / 6) }

// Keys returns the most keys that a route remembers as parked before it stops setting
// backlogs aside.
func (b *Budget) Keys() int { return int(b.limit / 32) }

// guarantees reports whether a window of this size is within its route's own part.
func (b *Budget) guarantees(size int64) bool { return size < b.limit/4/max(b.routes.Load(), 1) }

// allows reports whether a window of this size may grow.
func (b *Budget) allows(size int64) bool { return b.windows.Load() < b.limit/2 || b.guarantees(size) }

// allowsFetch reports whether a route that holds own fetched bytes may fetch size
// more. One of several leaves as much free as it holds, for it may get stuck.
func (b *Budget) allowsFetch(own, size int64) bool {
	if b.routes.Load() > 1 {
		size += own + size
	}
	return b.fetched.Load()+size <= b.limit/4
}
