package telemetry

import (
	"cmp"
	"slices"

	"github.com/postern/postern/ops"
)

// laneStates are in order, worst first.
var laneStates = []string{ops.StateStalled, ops.StateOutage, ops.StateBacklog, ops.StatePaused}

func (o observation) states(g gauge, states []string) {
	for _, state := range states {
		o.with("state", state).set(g, 1)
	}
}

// stall has a series only while there is one. Its event changes only when it is discarded.
func (o observation) stall(g gauge, oldest *ops.Waiting) {
	if oldest != nil {
		o.with("event_id", oldest.ID).set(g, oldest.Waited.Seconds())
	}
}

func (o observation) laneCounts(g gauge, c ops.LaneCounts) {
	for i, n := range []int64{c.Stalled, c.Outage, c.Backlog, c.Paused} {
		o.with("state", laneStates[i]).set(g, float64(n))
	}
}

func (o observation) instancesOf(consumer string, instances []ops.Instance) {
	counts := map[string]float64{ops.StateOK: 0, ops.StateStalled: 0, ops.StateSilent: 0}
	for _, i := range instances {
		if i.Consumer == consumer {
			counts[i.State()]++
			o.with("instance_id", i.ID).stall(o.instanceStalled, i.Stalled)
		}
	}
	for state, n := range counts {
		o.with("state", state).set(o.instances, n)
	}
}

func (o observation) worstLanes(status ops.Status) {
	lanes := slices.SortedStableFunc(slices.Values(status.Lanes), func(a, b ops.Lane) int {
		return cmp.Or(slices.Index(laneStates, a.State)-slices.Index(laneStates, b.State), a.Since.Compare(b.Since))
	})
	seen := map[[4]string]bool{}
	for _, l := range lanes {
		key := [4]string{l.Route, l.Consumer, l.Name, l.Tenant}
		if seen[key] || len(seen) == maxLanes {
			continue
		}
		seen[key] = true
		// Any other lane's oldest event keeps changing.
		var id string
		if l.State == ops.StateStalled && l.Oldest != nil {
			id = l.Oldest.ID
		}
		o.with("route", l.Route).with("consumer", l.Consumer).with("lane", l.Name).with("tenant", l.Tenant).
			with("state", l.State).with("event_id", id).set(o.laneTrouble, since(l.Since, status.At))
	}
}
