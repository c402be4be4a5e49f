package line

import (
	"maps"
	"slices"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// changesPerCheckpoint keeps the statement short.
const changesPerCheckpoint = 5000

// Journal holds the changes to parked rows that wait for a checkpoint. Any prefix
// of them is a consistent state.
type Journal[M any] struct {
	window  *window.Window[M]
	changes []change[M]
	urgent  bool
	// busy holds the parked rows that are in memory, or have a change waiting.
	busy map[int64]struct{}
}

// change is one of: a row to park, a parked row delivered, or a key to resume.
type change[M any] struct {
	entry  *window.Entry[M]
	park   outboxdb.Park
	resume string
	// first says that the entry had no parked row, and stays that it remains in memory.
	first, stays bool
}

// Changes are what one checkpoint stores of the lines.
type Changes struct {
	Parks []outboxdb.Park
	// Delivered lists the parked rows to remove.
	Delivered []int64
	// ParkedUpTo is the highest position that is parked for the first time.
	ParkedUpTo int64
	// Expired says that some of Parks are to be ended.
	Expired bool

	resumable []string // the keys that can resume once these are stored
}

// Empty reports whether no change waits.
func (j *Journal[M]) Empty() bool { return len(j.changes) == 0 }

// Urgent reports whether work waits for the changes to be stored.
func (j *Journal[M]) Urgent() bool { return j.urgent }

// Backlogged reports whether so many wait that the route should read no further.
func (j *Journal[M]) Backlogged() bool { return len(j.changes) >= 4*changesPerCheckpoint }

// Busy returns the parked rows that are in memory, or have a change waiting. Neither
// a load nor an operator's request may touch them.
func (j *Journal[M]) Busy() []int64 { return slices.Collect(maps.Keys(j.busy)) }

// Idle reports whether no row is busy.
func (j *Journal[M]) Idle() bool { return len(j.busy) == 0 }

func (j *Journal[M]) record(c change[M]) {
	if e := c.entry; e != nil {
		c.first, e.Parked = !e.Parked, true
		if c.stays {
			j.busy[e.Position] = struct{}{}
		}
	}
	j.changes = append(j.changes, c)
	j.urgent = j.urgent || c.resume != "" || len(j.changes) >= changesPerCheckpoint/2
}

// drop forgets a parked row that leaves memory unchanged.
func (j *Journal[M]) drop(e *window.Entry[M]) { delete(j.busy, e.Position) }

// Take removes the oldest changes, and settles the entries that they park. If they
// cannot be stored, the route must be loaded again.
func (j *Journal[M]) Take() (taken Changes) {
	n := min(len(j.changes), changesPerCheckpoint)
	stayed := map[int64]bool{}
	for i, c := range j.changes[:n] {
		e := c.entry
		if e == nil {
			taken.resumable = append(taken.resumable, c.resume)
			continue
		}
		if stayed[e.Position] {
			n = i // One statement changes a row only once.
			break
		}
		if c.park.Status == "" {
			taken.Delivered = append(taken.Delivered, e.Position)
		} else {
			taken.Parks = append(taken.Parks, c.park)
			taken.Expired = taken.Expired || e.Expired
		}
		if c.stays {
			stayed[e.Position] = true
		} else if !c.first {
			delete(j.busy, e.Position)
		}
		if c.first {
			j.window.Settle(e)
			taken.ParkedUpTo = max(taken.ParkedUpTo, e.Position)
		}
	}
	clear(j.changes[:n])
	j.changes = j.changes[n:]
	j.urgent = len(j.changes) > 0
	return taken
}
