// Package share divides routes between relay instances. Each instance runs it on
// the same list, so they agree without talking.
package share

import "slices"

// Route is a route as the database shows it.
type Route struct {
	Name string
	// Candidates are the live instances that serve it, sorted, without those that decline
	// it unless all do. There is at least one.
	Candidates []string
	// Holder has its lease, if anyone does.
	Holder string
}

// Assign returns the instance that should hold each route. A route stays where it
// is unless its holder is no candidate, or another has at least two fewer.
func Assign(routes []Route) map[string]string {
	owner, load := make(map[string]string, len(routes)), map[string]int{}
	give := func(r Route, instance string) {
		owner[r.Name] = instance
		load[instance]++
	}
	idlest := func(r Route) string {
		return slices.MinFunc(r.Candidates, func(a, b string) int { return load[a] - load[b] })
	}
	for _, r := range routes {
		if slices.Contains(r.Candidates, r.Holder) {
			give(r, r.Holder)
		}
	}
	for _, r := range routes {
		if owner[r.Name] == "" {
			give(r, idlest(r))
		}
	}
	for _, r := range routes {
		if from, to := owner[r.Name], idlest(r); load[from]-load[to] >= 2 {
			load[from]--
			give(r, to)
		}
	}
	return owner
}
