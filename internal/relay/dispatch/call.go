package dispatch

import (
	"iter"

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
}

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

func (c *Call[M]) want(e *window.Entry[M], index int) {
	c.Missing = append(c.Missing, Missing[M]{Position: e.Position, Attempt: int(e.Attempts) + 1, Requeued: e.Requeued, entry: e, index: index})
	c.FetchBytes += int64(e.Size) + window.MessageBytes
}

// wantAlso asks for the small messages among up to limit entries that wait.
func (c *Call[M]) wantAlso(entries iter.Seq[*window.Entry[M]], limit int) {
	for e := range entries {
		if limit--; limit < 0 {
			return
		}
		if e.Message == nil && !e.Fetching && e.Size <= outboxdb.InlineBytes {
			e.Fetching = true
			c.want(e, -1)
		}
	}
}
