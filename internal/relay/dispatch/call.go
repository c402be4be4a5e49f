package dispatch

import (
	"iter"
	"slices"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// Call is one call to the transport.
type Call[M any] struct {
	// Batch is nil wherever a message must be fetched first.
	Batch []*M
	// Missing lists those messages, and others that are worth fetching with them.
	Missing []Missing[M]
	// FetchBytes is their size.
	FetchBytes int64

	items *lanes.Batch[*window.Entry[M]] // beside Batch
	room  room
}

// room is what a batch takes.
type room struct {
	count, size int64
	// These are the bytes that it has of its route's account.
	fetched, lent int64
	doubtful      int64 // the part of those for messages that are likely to fail
	lacking       bool  // the account had none for its next message
}

func fetchBytes[M any](e *window.Entry[M]) int64 { return int64(e.Size) + window.MessageBytes }

// Missing is a message to fetch.
type Missing[M any] struct {
	Position int64
	// Attempt and Requeued are for the message's fields of those names.
	Attempt  int
	Requeued bool
	// Whoever fetches it sets one of these.
	Message    *M
	Unreadable *failure.Failure

	entry *window.Entry[M]
	index int // in the batch, or -1
}

// Result is how a call went. The zero value says that nothing was sent.
type Result struct {
	// Tried counts the messages, from the batch's start, that have an outcome.
	Tried int
	// Failures is nil if the destination accepted them all. Otherwise it has an
	// element for each, which is nil for those that it accepted.
	Failures []*failure.Failure
}

// AsksToWait reports whether the destination named a time to come back.
func (r Result) AsksToWait(now time.Time) bool {
	return slices.ContainsFunc(r.Failures, func(f *failure.Failure) bool { return f != nil && f.Until.After(now) })
}

// sharedFrom returns where the failures begin that may be one message's doing: two or more
// that end the call, as when a transport fails a batch whole or stops at its first error.
func (r Result) sharedFrom() int {
	from := len(r.Failures)
	for from > 0 && r.Failures[from-1] != nil {
		from--
	}
	if len(r.Failures)-from < 2 {
		return len(r.Failures)
	}
	return from
}

func (c *Call[M]) want(e *window.Entry[M], index int) {
	c.Missing = append(c.Missing, Missing[M]{Position: e.Position, Attempt: int(e.Attempts) + 1, Requeued: e.Requeued, entry: e, index: index})
	c.FetchBytes += fetchBytes(e)
}

// wantAlso asks for the small messages among up to limit entries that wait.
func (c *Call[M]) wantAlso(entries iter.Seq[*window.Entry[M]], limit int, bodies *window.Account) {
	for e := range entries {
		if limit--; limit < 0 {
			return
		}
		if e.Message == nil && !e.Fetching && e.Size <= outboxdb.InlineBytes && bodies.Fetch(fetchBytes(e)) {
			e.Fetching, c.room.fetched = true, c.room.fetched+fetchBytes(e)
			c.want(e, -1)
		}
	}
}
