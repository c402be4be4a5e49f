package ops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
)

// pauseWarnings tells when pausing a part of a route may stop nothing, or all of it.
func pauseWarnings(tx *bounded.Tx, t pause.Target) (notes []string, err error) {
	known, err := knownLanes(tx, t.Owner)
	if err != nil {
		return nil, err
	}
	if note := unknownPart(t, known); note != "" {
		notes = append(notes, note)
	}
	// The lane of a topic's events without a tenant has the topic's name, so it cannot be paused alone.
	shared := slices.IndexFunc(known, func(id lanes.ID) bool { return id.Name == t.Lane && id.Tenant != "" })
	if t.Lane != "" && shared >= 0 && slices.Contains(known, lanes.ID{Name: t.Lane}) {
		notes = append(notes, fmt.Sprintf("This stops %q for every tenant, such as %q, and not only its events that have none.", t.Lane, known[shared].Tenant))
	}
	old, err := outboxdb.HeldByFormat1(tx, t.Owner)
	if old {
		notes = append(notes, "The route's relay seems to be of format 1, which stops the whole route for any pause.")
	}
	return notes, err
}

// knownLanes returns those of a route's recent events, and those in trouble.
func knownLanes(tx *bounded.Tx, route string) ([]lanes.ID, error) {
	known, err := outboxdb.RecentLanes(tx, route)
	if err != nil {
		return nil, err
	}
	reports, err := outboxdb.Reports(tx)
	for _, stored := range reports {
		if stored.Route != route {
			continue
		}
		report, err := stall.Decode(stored.Lanes)
		if err != nil {
			return nil, err
		}
		for _, l := range report.Lanes {
			known = append(known, lanes.ID{Name: l.Name})
		}
	}
	return known, err
}

// unknownPart returns a warning unless the target covers a known lane.
func unknownPart(t pause.Target, known []lanes.ID) string {
	set, hint := pause.Set{Tenants: []string{t.Tenant}}, "Check its spelling."
	if t.Lane != "" {
		set, hint = pause.Set{Lanes: []string{t.Lane}}, "Check its spelling, unless a Lane function gives that name."
	}
	for _, id := range known {
		switch {
		case set.Covers(id):
			return ""
		case id.Tenant != "" && strings.EqualFold(id.Tenant, t.Tenant+t.Lane):
			hint = fmt.Sprintf("There is a tenant %q.", id.Tenant)
		case strings.EqualFold(id.String(), t.Tenant+t.Lane):
			hint = fmt.Sprintf("There is a lane %q.", id)
		case strings.EqualFold(id.Name, t.Tenant+t.Lane):
			hint = fmt.Sprintf("There is a lane %q.", id.Name)
		}
	}
	return fmt.Sprintf("No recent event is known to be in the %s, so the pause may stop nothing. %s", describePause("route", t), hint)
}
