package cursor

import (
	"cmp"
	"slices"
)

// Range is the positions from First to Last, both included.
type Range struct{ First, Last int64 }

// Extend adds a position to a list of ranges, joining it to the last if it can.
func Extend(ranges []Range, position int64) []Range {
	if n := len(ranges); n > 0 && ranges[n-1].Last == position-1 {
		ranges[n-1].Last = position
		return ranges
	}
	return append(ranges, Range{position, position})
}

// Normalize sorts ranges, joins those that touch, and cuts off what lies above
// limit. It works in place.
func Normalize(ranges []Range, limit int64) []Range {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	joined := ranges[:0]
	for _, r := range ranges {
		if r.First > limit {
			break
		}
		r.Last = min(r.Last, limit)
		if n := len(joined); n > 0 && r.First-1 <= joined[n-1].Last {
			joined[n-1].Last = max(joined[n-1].Last, r.Last)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// Diff returns what to remove from one normalized list, and then add to it, to
// get another.
func Diff(from, to []Range) (remove, add []Range) {
	for len(from) > 0 && len(to) > 0 {
		switch {
		case from[0] == to[0]:
			from, to = from[1:], to[1:]
		case from[0].First <= to[0].First:
			remove, from = append(remove, from[0]), from[1:]
		default:
			add, to = append(add, to[0]), to[1:]
		}
	}
	return append(remove, from...), append(add, to...)
}

// subtract calls keep with each part of r that is in none of the sorted runs. It
// returns the runs that may still matter to a later range.
func subtract(r Range, runs []Range, keep func(Range)) []Range {
	for ; len(runs) > 0 && runs[0].First <= r.Last; runs = runs[1:] {
		run := runs[0]
		if run.First > r.First {
			keep(Range{r.First, run.First - 1})
		}
		if run.Last >= r.Last {
			return runs
		}
		r.First = max(r.First, run.Last+1)
	}
	keep(r)
	return runs
}
