package outboxdb

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/pg/bounded"
)

// ServedRoutes returns the routes that a running relay serves, also under a later name.
func ServedRoutes(tx *bounded.Tx) ([]string, error) {
	c, err := ReadCursors(tx)
	c.Routes = slices.DeleteFunc(c.Routes, func(r Cursor) bool { return !r.Served && r.Successor == "" })
	return c.Names(), err
}

// Busy reports whether a relay of the routes would have something to do now. It reads every
// parked row, so it suits a test's database.
func Busy(tx *bounded.Tx, routes []string) (bool, error) {
	c, err := ReadCursors(tx)
	if err != nil {
		return false, err
	}
	c.Routes = slices.DeleteFunc(c.Routes, func(r Cursor) bool { return !slices.Contains(routes, r.Name) })
	w := bounded.NewWhere()
	served := `route = ANY(` + w.Arg(c.Names()) + `::text[])`
	return bounded.Value[bool](tx, `SELECT EXISTS (`+strings.Join(c.unsettled(w), " UNION ALL ")+`)
		OR EXISTS (SELECT FROM @schema@.outbox_request WHERE `+served+`)
		OR EXISTS (SELECT FROM @schema@.outbox_timer_change WHERE `+served+`)
		OR EXISTS (SELECT FROM @schema@.outbox_parked p WHERE `+served+` AND (next_attempt_at <= now() OR status = 'HELD' AND NOT EXISTS (
			SELECT FROM @schema@.outbox_parked b WHERE b.route = p.route AND b.partition_key = p.partition_key AND b.status IN ('FAILED', 'DEAD'))))`, w.Args)
}
