// Package pause names what operators pause, for routes and consumers alike.
package pause

import "time"

// Target is a route or a consumer, or with one of Lane and Tenant, that part of it.
type Target struct{ Owner, Lane, Tenant string }

// Whole reports whether it is all of its owner.
func (t Target) Whole() bool { return t.Lane == "" && t.Tenant == "" }

// Pause is one that is in force.
type Pause struct {
	Target
	Since time.Time
	// Reason is the operator's.
	Reason string
}
