package inbox

import (
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/postern/postern/core"
)

// dating is what the inbox tells a first delivery from a forgotten repeat by.
type dating struct {
	// at is when the event happened or, if later, fell due. Zero means unknown.
	at time.Time
	// fixed says that every resend carries that time. Of any other event, a
	// hash outlasts its row.
	fixed bool
}

func newDating(m *Message, e *core.Event) dating {
	at := e.OccurredAt
	if e.AvailableAt.After(at) {
		at = e.AvailableAt
	}
	if e.ID == "" || at.Unix() <= 0 || at.UTC().Year() > 9999 {
		return dating{}
	}
	// Other senders may stamp each resend anew. So does Postern when an event is
	// enqueued again under an id that was given, or derived from its cause.
	return dating{at: at, fixed: e.CausationID == "" && madeAround(e.ID, at) && fromPostern(m)}
}

// madeAround reports whether id is a UUIDv7, in the usual form, of about that time.
func madeAround(id string, at time.Time) bool {
	parsed, err := uuid.Parse(id)
	return err == nil && len(id) == 36 && parsed.Version() == 7 && at.Sub(time.Unix(parsed.Time().UnixTime())).Abs() < time.Minute
}

// fromPostern looks for an attribute that Postern always sends, and others do not.
// The webhook handler adds it to any structured event, but not in HTTP's spelling.
func fromPostern(m *Message) bool {
	return slices.ContainsFunc(m.Headers, func(h Header) bool {
		if m.Receipt.System == "webhook" {
			return strings.EqualFold(h.Name, "ce-eventversion")
		}
		return strings.HasSuffix(h.Name, "eventversion")
	})
}

// text is the time as PostgreSQL reads it, or empty.
func (d dating) text() string {
	if d.at.IsZero() {
		return ""
	}
	return d.at.UTC().Format("2006-01-02T15:04:05.999999Z")
}

// forgotten is how inbox_set_aside leaves a message.
var forgotten = &parking{outcome: Dead, code: "forgotten", message: "retention may have deleted the record of this event"}
