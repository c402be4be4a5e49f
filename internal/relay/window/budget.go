package window

import (
	"slices"
	"sync" //nolint:depguard // The budget is the one thing here that routes share.
	"sync/atomic"
)

// Budget divides an instance's memory for messages. A quarter is split evenly
// between the routes, so that none can be starved; half goes to whichever need it;
// and a quarter is for bodies fetched just before they are sent. A body that does not
// fit there borrows from the half, for which routes take turns.
//
// Routes use it concurrently.
type Budget struct {
	limit  int64
	routes atomic.Int64
	// windows counts the loans too.
	windows atomic.Int64

	mu            sync.Mutex
	fetched, lent int64
	borrowers     []*Account // that wait, in order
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

// callNext tells the first route that waits for a loan to ask again.
func (b *Budget) callNext() {
	if len(b.borrowers) > 0 {
		b.borrowers[0].wake()
	}
}

// Account is the bodies that one route has fetched.
type Account struct {
	budget        *Budget
	wake          func()
	fetched, lent int64
	waits         bool
}

// Account opens one. wake is called, under a lock, when the route should ask again for
// a loan that it was refused.
func (b *Budget) Account(wake func()) *Account { return &Account{budget: b, wake: wake} }

// Fetch takes so many bytes if they fit. One route of several leaves as much free as it
// holds, for it may get stuck.
func (a *Account) Fetch(size int64) bool {
	b, need := a.budget, size
	if b.routes.Load() > 1 {
		need += a.fetched + size
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.fetched+need > b.limit/4 {
		return false
	}
	a.fetched, b.fetched = a.fetched+size, b.fetched+size
	return true
}

// Most returns the most bytes that the route can have fetched.
func (a *Account) Most() int64 { return a.budget.limit / 4 / min(max(a.budget.routes.Load(), 1), 2) }

// Borrow takes the bytes of one message, if it is the route's turn and they fit or
// nothing else is lent. If not, the route waits in line until it borrows or withdraws.
// A route has one loan at a time.
func (a *Account) Borrow(size int64) bool {
	if a.lent > 0 {
		return false
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if !a.waits {
		a.waits, b.borrowers = true, append(b.borrowers, a)
	}
	if b.borrowers[0] != a || b.lent > 0 && b.windows.Load()+size > b.limit/2 {
		return false
	}
	a.lent, b.lent = size, b.lent+size
	b.windows.Add(size)
	a.leaveLine()
	return true
}

// Withdraw gives up the route's place in line, if it has one.
func (a *Account) Withdraw() {
	if a.waits {
		a.budget.mu.Lock()
		defer a.budget.mu.Unlock()
		a.leaveLine()
	}
}

func (a *Account) leaveLine() {
	b := a.budget
	i := slices.Index(b.borrowers, a)
	if a.waits, b.borrowers = false, slices.Delete(b.borrowers, i, i+1); i == 0 {
		b.callNext()
	}
}

// Return gives back bytes that were fetched, and bytes that were borrowed.
func (a *Account) Return(fetched, lent int64) {
	if fetched == 0 && lent == 0 {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.fetched, b.fetched = a.fetched-fetched, b.fetched-fetched
	if lent > 0 {
		a.lent, b.lent = a.lent-lent, b.lent-lent
		b.windows.Add(-lent)
		b.callNext()
	}
}
