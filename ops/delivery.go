package ops

import (
	"fmt"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// replayNotes says how a replay by time differs from all that was sent in that time.
func replayNotes(tx *bounded.Tx, f Filter) (notes []string, err error) {
	if f.ByDelivery && !f.Until.IsZero() {
		notes = append(notes, fmt.Sprintf("Events that may have been sent by %s are taken in, even if their delivery was recorded later.", stamp(f.Until)))
	}
	if f.Since.IsZero() || f.Kind != Outbox {
		return notes, nil
	}
	deleted, err := outboxdb.DeletedUntil(tx)
	if deleted.After(f.Since) {
		notes = append(notes, fmt.Sprintf("Retention may have removed events that were sent before %s.", stamp(deleted)))
	}
	if err != nil || f.ByDelivery {
		return notes, err
	}
	f.ByDelivery, f.Statuses = true, []string{StatusPublished}
	first, err := findOutbox(tx, f, walk{limit: 1, ascending: true})
	if len(first) > 0 && first[0].CreatedAt.Before(f.Since) {
		notes = append(notes, fmt.Sprintf(
			"Events that were enqueued earlier and sent in that time, such as %q, are left out; --by-delivery takes them in.", first[0].ID))
	}
	return notes, err
}
