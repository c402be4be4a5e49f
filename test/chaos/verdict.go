package main

import (
	"fmt"
	"slices"
)

// verdict counts what went wrong. An event counts once at each witness that
// finds fault with it.
type verdict struct {
	events, faults                   int
	lost, invented, disorder, double int
	// examples describe the first few faults of each kind at each witness.
	examples []string
}

func (v *verdict) clean() bool { return v.lost+v.invented+v.disorder+v.double == 0 }

func (v *verdict) String() string {
	return fmt.Sprintf("events %d, faults %d, lost %d, invented %d, out of order %d, applied twice %d",
		v.events, v.faults, v.lost, v.invented, v.disorder, v.double)
}

// witness is a place where one route's events leave a trace.
type witness struct {
	name  string
	route route
	// seen holds the fingerprints, each key's in the order of their arrival.
	seen []int64
	// once forbids repeats, and unordered allows any order.
	once, unordered bool
	// setAside holds the events that an operator put back in line.
	setAside []int64
}

// judge compares a witness with the ledger, and returns the number of repeats.
func (v *verdict) judge(ledger []entry, w witness) (repeats int) {
	shown := map[*int]int{}
	blame := func(count *int, format string, args ...any) {
		*count++
		if shown[count]++; shown[count] <= 3 {
			v.examples = append(v.examples, w.name+": "+fmt.Sprintf(format, args...))
		}
	}
	due := slices.DeleteFunc(slices.Clone(ledger), func(e entry) bool { return e.Routes&w.route == 0 })
	committed := make(map[int64]entry, len(due))
	for _, e := range due {
		committed[e.Fingerprint] = e
	}

	for _, fingerprint := range w.setAside {
		if e, known := committed[fingerprint]; known {
			e.Place = 0
			committed[fingerprint] = e
		}
	}

	arrived, reached := make(map[int64]bool, len(due)), map[int]int64{}
	for _, fingerprint := range w.seen {
		e, known := committed[fingerprint]
		switch {
		case arrived[fingerprint]:
			if repeats++; w.once {
				blame(&v.double, "event %d of key %d took effect again", e.Place, e.Key)
			}
		case !known:
			blame(&v.invented, "%d never committed", fingerprint)
		case w.unordered || e.Place == 0:
		case e.Place < reached[e.Key]:
			blame(&v.disorder, "event %d of key %d first came after event %d", e.Place, e.Key, reached[e.Key])
		default:
			reached[e.Key] = e.Place
		}
		arrived[fingerprint] = true
	}
	for _, e := range due {
		if !arrived[e.Fingerprint] {
			blame(&v.lost, "event %d of key %d never came", e.Place, e.Key)
		}
	}
	return repeats
}
