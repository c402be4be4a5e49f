package core

import "sync/atomic"

// budget divides MaxBufferBytes. A quarter is split evenly between the routes, so
// that none can be starved; half goes to whichever need it; and a quarter is for
// bodies fetched just before they are sent.
type budget struct {
	limit                   int64
	routes, window, fetched atomic.Int64
}

// guarantees reports whether a window of this size is within its route's own part.
func (b *budget) guarantees(size int64) bool { return size < b.limit/4/max(b.routes.Load(), 1) }

// allows reports whether a window of this size may grow.
func (b *budget) allows(size int64) bool { return b.window.Load() < b.limit/2 || b.guarantees(size) }

// allowsFetch reports whether a route that holds own fetched bytes may fetch size
// more. One of several leaves as much free as it holds, for it may get stuck.
func (b *budget) allowsFetch(own, size int64) bool {
	if b.routes.Load() > 1 {
		size += own + size
	}
	return b.fetched.Load()+size <= b.limit/4
}

// page returns the most bytes of messages to keep from one read.
func (b *budget) page() int { return int(b.limit / 6) }
