package inbox

import (
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/wire"
)

func newDating(m *Message, e *core.Event) inboxdb.Dating {
	if e.ID == "" {
		return inboxdb.Dating{}
	}
	at := e.OccurredAt
	if e.AvailableAt.After(at) {
		at = e.AvailableAt
	}
	// Other senders may stamp each resend anew. So does Postern when an event is
	// enqueued again under an id that was given, or derived from its cause.
	return inboxdb.Dated(at, e.CausationID == "" && madeAround(e.ID, at) && fromPostern(m))
}

// madeAround reports whether id is a UUIDv7, in the usual form, of about that time.
func madeAround(id string, at time.Time) bool {
	parsed, err := uuid.Parse(id)
	return err == nil && len(id) == 36 && parsed.Version() == 7 && at.Sub(time.Unix(parsed.Time().UnixTime())).Abs() < time.Minute
}

var httpEventVersion = wire.HTTP.Prefix() + wire.EventVersion

// fromPostern looks for an attribute that Postern always sends, and others do not.
// The webhook handler adds it to any structured event, but not in HTTP's spelling.
func fromPostern(m *Message) bool {
	return slices.ContainsFunc(m.Headers, func(h Header) bool {
		if m.Receipt.System == "webhook" {
			return strings.EqualFold(h.Name, httpEventVersion)
		}
		return strings.HasSuffix(h.Name, wire.EventVersion)
	})
}

// forgotten is how the database parks a message that may be a forgotten repeat.
var forgotten = &parking{outcome: Dead, code: "forgotten", message: "retention may have deleted the record of this event"}
