package ops

import (
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// forgottenCode is that of an inbox message which may have been handled before.
const forgottenCode = "forgotten"

// sparesForgotten is true of a retry that names neither ids nor a code. Whoever
// retries all DEAD messages after mending a handler does not mean to repeat effects.
func (r *repair) sparesForgotten(f Filter) bool {
	return r.name == "retry" && f.Kind == Inbox && len(f.IDs) == 0 && f.ErrorCode == ""
}

func isForgotten(e Event) bool {
	return (e.Status == StatusDead || e.Status == StatusDiscarded) && e.ErrorCode == forgottenCode
}

// forgottenNotes tells a retry of the messages that may have been handled before.
func (r *repair) forgottenNotes(tx *bounded.Tx, f Filter) ([]string, error) {
	if r.name != "retry" || f.Kind != Inbox || f.ErrorCode != "" && f.ErrorCode != forgottenCode {
		return nil, nil
	}
	note := "Messages with the code %s, such as %q, may have been handled before, and then a retry repeats their effect."
	if r.sparesForgotten(f) {
		note = "Messages with the code %s, such as %q, may have been handled before, and are left out. Select them with --id or --error-code %[1]s."
	}
	f.ErrorCode = forgottenCode
	asked := f.Statuses
	f.Statuses = slices.DeleteFunc([]string{StatusDead, StatusDiscarded}, func(status string) bool {
		if len(asked) == 0 {
			return status == StatusDiscarded && len(f.IDs) == 0
		}
		return !slices.Contains(asked, status)
	})
	if len(f.Statuses) == 0 {
		return nil, nil
	}
	events, err := find(tx, f, walk{limit: 1, parkedBy: time.Now()})
	if len(events) == 0 {
		return nil, err
	}
	return []string{fmt.Sprintf(note, forgottenCode, events[0].ID)}, nil
}
