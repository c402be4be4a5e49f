package ops

import (
	"fmt"

	"github.com/postern/postern/internal/opsdb"
)

// forgottenCode is that of an inbox message which may have been handled before.
const forgottenCode = "forgotten"

// sparesForgotten is true of a retry that does not ask for such messages. Whoever
// retries everything after mending a handler does not mean to repeat effects.
func (r *repair) sparesForgotten(f Filter) bool {
	return r.name == "retry" && f.Kind == Inbox && len(f.IDs)+len(f.Statuses)+len(f.ErrorCode) == 0
}

func isForgotten(e Event) bool { return e.Status == dead && e.ErrorCode == forgottenCode }

// forgottenNotes tells a retry of the messages that may have been handled before.
func (r *repair) forgottenNotes(tx *opsdb.Tx, f Filter) ([]string, error) {
	if r.name != "retry" || f.Kind != Inbox || len(f.IDs) > 0 || f.ErrorCode != "" {
		return nil, nil
	}
	spared := r.sparesForgotten(f)
	f.Statuses, f.ErrorCode = []string{dead}, forgottenCode
	events, err := find(tx, f, walk{limit: 1})
	if len(events) == 0 {
		return nil, err
	}
	note := "Some DEAD messages, such as %q, may have been handled before, and a retry repeats their effect. Their error code is %s."
	if spared {
		note = "DEAD messages that may have been handled before, such as %q, are left out. Select them with --error-code %s."
	}
	return []string{fmt.Sprintf(note, events[0].ID, forgottenCode)}, nil
}
