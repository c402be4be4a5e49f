package ops

import (
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Route is the state of one route.
type Route struct {
	Name string `json:"name"`
	// Holder is the relay that holds the route's lease, if one does.
	Holder     string     `json:"holder,omitempty"`
	LeaseUntil *time.Time `json:"lease_until,omitempty"`
	// Served is true if the route has a holder, or a running relay could take it.
	Served  bool `json:"served"`
	Paused  bool `json:"paused"`
	Retired bool `json:"retired,omitempty"`
	// Outage says why the destination is unavailable, while it is.
	Outage string `json:"outage,omitempty"`
	// HighWater is how far the route has read the log, as of CheckpointAt.
	HighWater    int64      `json:"high_water"`
	CheckpointAt *time.Time `json:"checkpoint_at,omitempty"`
	// Gaps counts the ranges below HighWater that are not settled.
	Gaps int64 `json:"gaps"`
	// Requests counts the repairs that the holder has yet to carry out.
	Requests int64 `json:"requests"`
	Counts
}

// State sums the route up as the first that applies of [StateRetired],
// [StatePaused], [StateUnserved], [StateOutage], [StateBlocked] and [StateOK].
func (r Route) State() string {
	switch {
	case r.Retired && !r.Served && r.Undelivered() == 0:
		return StateRetired
	case r.Paused:
		return StatePaused
	case !r.Served:
		return StateUnserved
	case r.Outage != "":
		return StateOutage
	case r.Failed+r.Dead > 0:
		return StateBlocked
	}
	return StateOK
}

// readCursors returns the cursor of the named route, or all cursors for an empty name.
func readCursors(tx *bounded.Tx, name string) (outboxdb.Cursors, error) {
	c, err := outboxdb.ReadCursors(tx)
	if err != nil || name == "" {
		return c, err
	}
	if _, known := c.Route(name); !known {
		return c, unknown("route", name, c.Names())
	}
	return c.Only(name), nil
}
