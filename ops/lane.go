package ops

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/stall"
)

// Lane is a lane in trouble, or a lane or a tenant that is paused.
type Lane struct {
	// One of Route and Consumer is set. Each instance of a consumer reports its own lanes;
	// one that is stalled by its parked messages has no Instance.
	Route    string `json:"route,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	Instance string `json:"instance,omitempty"`
	// Name is "TOPIC" or "TOPIC/TENANT", unless the route names its lanes. A paused
	// tenant has Tenant instead.
	Name   string `json:"lane,omitempty"`
	Tenant string `json:"tenant_id,omitempty"`
	// State is [StateStalled], [StateOutage], [StateBacklog] or [StatePaused].
	State string    `json:"state"`
	Since time.Time `json:"since"`
	// Reason is that of its outage or its pause.
	Reason string `json:"reason,omitempty"`
	// Pause is set if it is paused.
	Pause *Pause `json:"pause,omitempty"`
	// Oldest is always known of a stalled lane, and never of a paused one.
	Oldest *Waiting `json:"oldest,omitempty"`
	// Count is the number of undelivered events that Filter selects. They are set for a
	// route's paused tenant or topic, whose events are counted anyway.
	Count  int64  `json:"count,omitempty"`
	Filter Filter `json:"filter,omitzero"`
}

// Owner returns the lane's route or consumer.
func (l Lane) Owner() string { return l.Route + l.Consumer }

// Target returns what [Client.Pause] and [Client.Resume] take for it.
func (l Lane) Target() Target {
	return Target{Route: l.Route, Consumer: l.Consumer, Lane: l.Name, Tenant: l.Tenant}
}

// coveredBy reports whether a pause stops the lane, as far as its name tells.
func (l Lane) coveredBy(p pause.Target) bool {
	if p.Tenant != "" {
		return strings.HasSuffix(l.Name, "/"+p.Tenant)
	}
	return p.Whole() || l.Name == p.Lane || strings.HasPrefix(l.Name, p.Lane+"/")
}

// LaneCounts counts the lanes of a route or a consumer by state, listed or not.
type LaneCounts struct {
	Stalled int64 `json:"stalled,omitempty"`
	Outage  int64 `json:"outage,omitempty"`
	Backlog int64 `json:"backlog,omitempty"`
	// Paused counts the pauses of lanes and of tenants.
	Paused int64 `json:"paused,omitempty"`
}

func (c LaneCounts) total() int64 { return c.Stalled + c.Outage + c.Backlog + c.Paused }

func (c LaneCounts) degraded() bool { return c.Stalled+c.Outage > 0 }

// Waiting names the event that has waited longest. [Client.Discard] takes its id.
type Waiting struct {
	ID string `json:"id"`
	// Source is set in the inbox.
	Source string `json:"source,omitempty"`
	Waited Age    `json:"waited_seconds"`
}

// Flags selects it on a command line, among its route's or consumer's.
func (w Waiting) Flags() []string { return flags("id", w.ID, "source", w.Source) }

// waiting returns nil for the zero event.
func waiting(e stall.Event, now time.Time) *Waiting {
	if e.ID == "" {
		return nil
	}
	return &Waiting{ID: e.ID, Source: e.Source, Waited: ageAt(now, &e.Since)}
}

// addLanes lists the lanes of a stored report, whose owner is that of like. One that
// several instances report is counted once.
func (s *Status) addLanes(like Lane, counts *LaneCounts, stored []byte) (stall.Report, error) {
	report, err := stall.Decode(stored)
	if err != nil {
		return report, fmt.Errorf("the report on the lanes of %q cannot be read: %w", like.Owner(), err)
	}
	for _, l := range report.Lanes {
		like.Name, like.State, like.Since, like.Reason, like.Oldest = l.Name, string(l.State), l.Since, l.Reason, waiting(l.Oldest, s.At)
		s.Lanes = append(s.Lanes, like)
	}
	counts.Stalled = max(counts.Stalled, int64(report.Counts[stall.Stalled]))
	counts.Outage = max(counts.Outage, int64(report.Counts[stall.Outage]))
	counts.Backlog = max(counts.Backlog, int64(report.Counts[stall.Backlog]))
	return report, nil
}

// addPauses lists the pauses of parts of like's owner, and returns that of the whole. They
// take the place of the trouble that was reported before them.
func (s *Status) addPauses(like Lane, counts *LaneCounts, pauses []pause.Pause) (whole *Pause) {
	byState := map[string]*int64{StateStalled: &counts.Stalled, StateOutage: &counts.Outage, StateBacklog: &counts.Backlog}
	for _, p := range pauses {
		if p.Owner != like.Owner() {
			continue
		}
		s.Lanes = slices.DeleteFunc(s.Lanes, func(l Lane) bool {
			count := byState[l.State]
			stale := count != nil && l.Route == like.Route && l.Consumer == like.Consumer && l.coveredBy(p.Target)
			if stale {
				*count = max(*count-1, 0)
			}
			return stale
		})
		like.Pause = &Pause{Operation: p.Operation, Actor: p.Actor, Reason: p.Reason, Since: p.Since}
		if p.Whole() {
			whole, *counts = like.Pause, LaneCounts{Paused: counts.Paused}
			continue
		}
		like.Name, like.Tenant, like.State, like.Since, like.Reason = p.Lane, p.Tenant, StatePaused, p.Since, p.Reason
		s.Lanes = append(s.Lanes, like)
		counts.Paused++
	}
	return whole
}

// countPaused counts the events of the routes' paused tenants and topics.
func (s *Status) countPaused(tallies []outboxdb.Tally) {
	for i := range s.Lanes {
		l := &s.Lanes[i]
		if l.Pause == nil {
			continue
		}
		dimension := outboxdb.ByTopic
		if l.Tenant != "" {
			dimension = outboxdb.ByTenant
		}
		for _, t := range tallies {
			if t.Route == l.Route && t.Dimension == dimension && t.Label == l.Name+l.Tenant {
				l.Count += t.Events
			}
		}
		if l.Count > 0 {
			l.Filter = Filter{Kind: Outbox, Route: l.Route, Topic: l.Name, Tenant: l.Tenant, Statuses: UndeliveredStatuses()}
		}
	}
}

// UnlistedLanes returns about how many lanes in trouble [Status.Lanes] has no room for.
func (s Status) UnlistedLanes() int64 {
	var counted int64
	for _, r := range s.Routes {
		counted += r.Lanes.total()
	}
	for _, c := range s.Consumers {
		counted += c.Lanes.total()
	}
	return max(counted-int64(len(s.Lanes)), 0)
}
