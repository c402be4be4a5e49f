package outboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// admitsDelivery applies the filter's times, if they bound the event's delivery.
func (f Filter) admitsDelivery(e Event) bool {
	return !f.ByDelivery || e.SettledAt != nil && !e.SettledAt.Before(f.Since) && (f.Until.IsZero() || e.SettledAt.Before(f.Until))
}

// narrowToSettledSince spares the view the outbox rows o that were settled before a
// time: those that their route's mark had passed, unless an outcome dates them later.
func narrowToSettledSince(tx *bounded.Tx, c Cursors, since time.Time, w *bounded.Where) error {
	marks, err := bounded.Values[int64](tx, `
		SELECT coalesce((SELECT k.high_water FROM @schema@.outbox_checkpoint k
		                 WHERE k.route = r.name AND k.created_at < @since::timestamptz ORDER BY k.n DESC LIMIT 1), 0)
		FROM unnest(@routes::text[]) WITH ORDINALITY r (name, i) ORDER BY i`, bounded.Args{"routes": c.Names(), "since": since})
	w.And(`(o.position > (` + w.Arg(marks) + `::bigint[])[array_position(` + w.Arg(c.Names()) + `::text[], o.route)]
		OR o.position IN (SELECT position FROM @schema@.outbox_outcome WHERE settled_at >= ` + w.Arg(since) + `::timestamptz))`)
	return err
}
