package wire

import (
	"bytes"
	"fmt"
)

const (
	// MaxMembers bounds an envelope's attributes, its data included. The SQL function
	// cloudevent_envelope has the same limit.
	MaxMembers = 1000
	// MaxHeaders bounds a message's headers. It is more than fit in the 64 KiB that
	// an event may have, so nothing that was enqueued is over it.
	MaxHeaders = 1 << 15
)

var (
	errTooManyMembers = fmt.Errorf("the structured CloudEvent is over the limit of %d attributes", MaxMembers)
	// ErrTooManyHeaders refuses a message that is over [MaxHeaders].
	ErrTooManyHeaders = fmt.Errorf("the message is over the limit of %d headers", MaxHeaders)
)

// tooManyMembers counts a JSON object's members by the commas between them. The JSON
// package would have to build them all first, or else read a sound envelope twice.
func tooManyMembers(object []byte) bool {
	if bytes.Count(object, []byte(",")) < MaxMembers {
		return false
	}
	members, depth, quoted := 1, 0, false
	for i := 0; i < len(object) && members <= MaxMembers; i++ {
		switch c := object[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{', c == '[':
			depth++
		case c == '}', c == ']':
			depth--
		case c == ',' && depth == 1:
			members++
		}
	}
	return members > MaxMembers
}
