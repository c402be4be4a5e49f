package dispatch

import (
	"github.com/postern/postern/internal/failure"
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

	entries []*window.Entry[M] // beside Batch
	try     failure.Try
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
	c.Missing = append(c.Missing, Missing[M]{Position: e.Position, Attempt: int(e.Attempts) + 1, Requeued: e.Parked, entry: e, index: index})
	c.FetchBytes += int64(e.Size) + window.MessageBytes
}

// wantBehind asks for up to limit small messages that wait behind an entry.
func (c *Call[M]) wantBehind(e *window.Entry[M], limit int) {
	for it := range e.Item.Behind {
		if limit--; limit < 0 || it.Value.Message != nil || it.Value.Size > outboxdb.InlineBytes {
			return
		}
		c.want(it.Value, -1)
	}
}
