// Package pause names what operators pause, for routes and consumers alike.
package pause

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/lanes"
)

// Target is a route or a consumer, or with one of Lane and Tenant, that part of it.
type Target struct{ Owner, Lane, Tenant string }

// Whole reports whether it is all of its owner.
func (t Target) Whole() bool { return t.Lane == "" && t.Tenant == "" }

// Pause is one that is in force.
type Pause struct {
	Target
	// These are of the operation that made it.
	Since         time.Time
	Operation     int64
	Actor, Reason string
}

// Set is the pauses of one route or consumer. Its lists are sorted.
type Set struct {
	Whole          bool
	Lanes, Tenants []string
}

// Covers reports whether a lane is paused by name or by tenant, as the SQL function
// lane_paused does. A topic's name covers it for every tenant.
func (s Set) Covers(id lanes.ID) bool {
	return len(s.Lanes) > 0 && (has(s.Lanes, id.Name) || has(s.Lanes, id.String())) || s.HasTenant(id.Tenant)
}

// SameParts reports whether two sets have the same lanes and tenants.
func (s Set) SameParts(other Set) bool {
	return slices.Equal(s.Lanes, other.Lanes) && slices.Equal(s.Tenants, other.Tenants)
}

// HasTenant reports whether a tenant is paused.
func (s Set) HasTenant(tenant string) bool { return tenant != "" && has(s.Tenants, tenant) }

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}
