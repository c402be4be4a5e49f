package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Trouble is the FAILED or the DEAD events of one route or consumer that have
// the same error code.
type Trouble struct {
	Kind      Kind   `json:"kind"`
	Route     string `json:"route,omitempty"`
	Consumer  string `json:"consumer,omitempty"`
	Status    string `json:"status"`
	ErrorCode string `json:"error_code"`
	Count     int64  `json:"count"`
	// ErrorMessage and Since are those of the group's first event.
	ErrorMessage string    `json:"error_message"`
	Since        time.Time `json:"since"`
	// Samples are the ids of its first five.
	Samples []string `json:"sample_ids"`
}

// Filter selects the group's events.
func (t Trouble) Filter() Filter {
	return Filter{Kind: t.Kind, Route: t.Route, Consumer: t.Consumer, Statuses: []string{t.Status}, ErrorCode: t.ErrorCode}
}

// inErrorGroupSQL is true of the parked rows p that a row t of the tally counts.
const inErrorGroupSQL = `p.route = t.route AND p.status = t.status AND left(coalesce(p.last_error_code, ''), 255) = t.label COLLATE "default"`

// Trouble groups the events that need attention, largest group first.
func (c *Client) Trouble(ctx context.Context) ([]Trouble, error) {
	var groups []Trouble
	err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		groups, err = bounded.Structs[Trouble](tx, `
			SELECT 'outbox' AS kind, t.route, t.status, t.label AS error_code, t.events AS count, s.*
			FROM @schema@.outbox_tally t CROSS JOIN LATERAL (
				SELECT coalesce((array_agg(p.last_error_message ORDER BY p.position))[1], '') AS error_message,
				       min(p.parked_at) AS since,
				       array_agg((SELECT o.id FROM @schema@.outbox o WHERE o.position = p.position) ORDER BY p.position) AS samples
				FROM (SELECT * FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT 5) p) s
			WHERE t.dimension = 'error' AND t.status IN ('FAILED', 'DEAD')
			ORDER BY t.route, t.status, t.label`, nil)
		if err != nil {
			return err
		}
		inbox, err := readInboxTrouble(tx)
		groups = append(groups, inbox...)
		return err
	})
	slices.SortStableFunc(groups, func(a, b Trouble) int { return cmp.Compare(b.Count, a.Count) })
	return groups, wrap("trouble", err)
}
