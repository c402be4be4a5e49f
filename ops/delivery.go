package ops

import (
	"fmt"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// admitsDelivery applies the filter's times, if they bound the event's delivery.
func (f Filter) admitsDelivery(e Event) bool {
	return !f.ByDelivery || e.SettledAt != nil && !e.SettledAt.Before(f.Since) && (f.Until.IsZero() || e.SettledAt.Before(f.Until))
}

// narrowToSettledSince spares the view the outbox rows o that were settled before a
// time: those that their route's mark had passed, unless an outcome dates them later.
func narrowToSettledSince(tx *bounded.Tx, c *cursors, since time.Time, w *bounded.Where) error {
	marks, err := bounded.Values[int64](tx, `
		SELECT coalesce((SELECT k.high_water FROM @schema@.outbox_checkpoint k
		                 WHERE k.route = r.name AND k.created_at < @since::timestamptz ORDER BY k.n DESC LIMIT 1), 0)
		FROM unnest(@routes::text[]) WITH ORDINALITY r (name, i) ORDER BY i`, bounded.Args{"routes": c.names(), "since": since})
	w.And(`(o.position > (` + w.Arg(marks) + `::bigint[])[array_position(` + w.Arg(c.names()) + `::text[], o.route)]
		OR o.position IN (SELECT position FROM @schema@.outbox_outcome WHERE settled_at >= ` + w.Arg(since) + `::timestamptz))`)
	return err
}

// replayShortfall says what a replay from a time leaves out of all that was sent since.
func replayShortfall(tx *bounded.Tx, f Filter) (notes []string, err error) {
	if f.Since.IsZero() || f.Kind != Outbox {
		return nil, nil
	}
	cutoffs, err := bounded.Values[time.Time](tx, `SELECT deleted_until FROM @schema@.outbox_horizon WHERE deleted_until > @since::timestamptz`,
		bounded.Args{"since": f.Since})
	for _, cutoff := range cutoffs {
		notes = append(notes, fmt.Sprintf("Retention may have removed events that were sent before %s.", stamp(cutoff)))
	}
	if err != nil || f.ByDelivery {
		return notes, err
	}
	f.ByDelivery, f.Statuses = true, []string{published}
	first, err := findOutbox(tx, f, walk{limit: 1, ascending: true})
	if len(first) > 0 && first[0].CreatedAt.Before(f.Since) {
		notes = append(notes, fmt.Sprintf(
			"Events that were enqueued earlier and sent in that time, such as %q, are left out; --by-delivery takes them in.", first[0].ID))
	}
	return notes, err
}
