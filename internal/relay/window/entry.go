package window

import "github.com/postern/postern/internal/lanes"

// What an entry and a message take in memory, without their text and body.
const (
	entryBytes   = 176
	MessageBytes = 448
)

// Entry is an event that a route has taken on and not yet recorded as done.
type Entry[M any] struct {
	// Item is its place in the route's queue.
	Item     lanes.Item[*Entry[M]]
	Position int64
	// Key is the event's, or for an Unordered one that is set aside, its backlog's.
	Key string
	// Message is nil while only the position is kept.
	Message *M
	// Line is its parked row's place in its key's line, if it has one.
	Line int64
	// Size is the bytes of its payload and headers.
	Size      int32
	Attempts  int32
	weight    int32 // its part of Window.ahead
	Unordered bool
	// Parked says that it has a parked row, or will after the next checkpoints.
	Parked bool
	// Requeued says that it came from that row, and not from the log.
	Requeued bool
	// InFlight says that a call has it, and Fetching that one is getting its message ahead of need.
	InFlight, Fetching bool
	// Expired says that it has been parked to be ended, wherever it still waits in memory.
	Expired bool

	released bool // it will not be sent again from memory
	settled  bool // the cursor may pass it
}

// Init makes a zero entry that of a row of the log, whose other text is textSize
// bytes. The message may be nil.
func (e *Entry[M]) Init(position int64, key string, message *M, size, textSize int) *Entry[M] {
	e.Position, e.Key, e.Unordered = position, key, key == ""
	if e.Message, e.Size, e.weight = message, int32(size), MessageBytes; message != nil {
		e.weight += int32(size + textSize)
	}
	return e
}
