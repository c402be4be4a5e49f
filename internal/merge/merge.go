// Package merge decides how a backfill puts a key's copies and live events in one order.
package merge

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// Event is an unsent event of the key.
type Event struct {
	// Position is its place in the log, and Line its place among the parked, if it is.
	Position, Line int64
	// Origin is the position that gave it its order, on the route that it is copied from if it is there.
	Origin int64
	// At is when it was enqueued or fell due, in microseconds.
	At int64
	// Live means that no backfill has copied or moved it.
	Live bool
	// Fired marks the copy of a timer, which joined its key's line when it fell due.
	Fired bool
}

// Move sends an event to the back of the line, and stores its origin.
type Move struct{ Position, Origin int64 }

// Plan returns the moves that put a key's events in order, and reorders events. If only
// the last few of the moves are made, it then returns a plan for the same order.
func Plan(events []Event) []Move {
	slices.SortFunc(events, byTurn)
	var ordered, fired []Event
	var latest int64
	for _, e := range events {
		if e.Live { // They keep their order, even where the other route has them in another.
			latest = max(latest, e.Origin)
			e.Origin = latest
		}
		if e.Fired {
			fired = append(fired, e)
		} else {
			ordered = append(ordered, e)
		}
	}
	slices.SortStableFunc(ordered, func(a, b Event) int { return cmp.Compare(a.Origin, b.Origin) })
	slices.SortFunc(fired, func(a, b Event) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Origin, b.Origin)) })
	events = events[:0]
	for _, timer := range fired {
		before := sort.Search(len(ordered), func(i int) bool { return ordered[i].At > timer.At && ordered[i].Origin > timer.Origin })
		events, ordered = append(append(events, ordered[:before]...), timer), ordered[before:]
	}
	events = append(events, ordered...)

	var moves []Move
	for i, e := range events {
		if moves != nil || i > 0 && byTurn(events[i-1], e) > 0 {
			moves = append(moves, Move{e.Position, e.Origin})
		}
	}
	return moves
}

// byTurn is the order in which a relay would send them: the parked line, then the log.
func byTurn(a, b Event) int {
	return cmp.Or(cmp.Compare(cmp.Or(a.Line, math.MaxInt64), cmp.Or(b.Line, math.MaxInt64)), cmp.Compare(a.Position, b.Position))
}
