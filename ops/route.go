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
	// Outage says why the destination is unavailable, while it is. A paused route has none.
	Outage string `json:"outage,omitempty"`
	// HighWater is how far the route has read the log, as of CheckpointAt.
	HighWater    int64      `json:"high_water"`
	CheckpointAt *time.Time `json:"checkpoint_at,omitempty"`
	// Gaps counts the ranges below HighWater that are not settled.
	Gaps int64 `json:"gaps"`
	// Requests counts the repairs that the holder has yet to carry out.
	Requests int64 `json:"requests"`
	Counts
	// Stalled is set if events have waited a minute, and none has been delivered in that
	// time. Those that are paused, delayed or kept to a rate do not count.
	Stalled *Waiting   `json:"stalled,omitempty"`
	Lanes   LaneCounts `json:"lanes,omitzero"`
	// Pause is set while it is Paused.
	Pause *Pause `json:"pause,omitempty"`
	// Backfill is the number of the unfinished operation that holds it, if one does.
	Backfill int64 `json:"backfill,omitempty"`
	Flow     Flow  `json:"flow"`

	movedAt time.Time
}

// Target names the whole route.
func (r Route) Target() Target { return Target{Route: r.Name} }

// State sums the route up as the first that applies of [StateStalled], [StateRetired],
// [StateBackfill], [StatePaused], [StateUnserved], [StateOutage], [StateDegraded], [StateBlocked],
// [StateBehind], [StateDraining] and [StateOK].
func (r Route) State() string { return r.States()[0] }

// States is State and, after [StateStalled], the next that applies but for [StateOK].
// It ends with [StateBehind] or [StateDraining] whenever one applies.
func (r Route) States() []string {
	state := StateOK
	switch {
	case r.Retired && !r.Served && r.Undelivered() == 0:
		state = StateRetired
	case r.Backfill != 0:
		state = StateBackfill
	case r.Paused:
		state = StatePaused
	case !r.Served:
		state = StateUnserved
	case r.Outage != "":
		state = StateOutage
	case r.Stalled == nil && r.Lanes.degraded():
		state = StateDegraded
	case r.Failed+r.Dead > 0:
		state = StateBlocked
	}
	return r.Flow.after(withStall(r.Stalled, state))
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
