package ops

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

const (
	// Events make a backlog once the oldest has waited this long, and there is as much work left.
	backlogAfter = Age(3 * time.Second)
	// With no delivery to measure, they must have waited this long.
	unmovedAfter = Age(10 * time.Second)
	// A backlog that would take longer than this is as good as standing still.
	longestDrain = 30 * 24 * time.Hour
)

// Rate is a number of events per second.
type Rate float64

// String rounds the rate for people to read.
func (r Rate) String() string {
	if r >= 10 {
		return fmt.Sprintf("%.0f/s", r)
	}
	return strconv.FormatFloat(float64(r), 'g', 2, 64) + "/s"
}

// Flow is how a route or a consumer has moved in the last half minute.
type Flow struct {
	// Rate is what it delivers or handles. A relay of format 1 reports none.
	Rate Rate `json:"per_second"`
	// Backlog is about how many events wait only for their turn, or zero while it keeps up.
	// A consumer's is of its parked messages, since the rest are in the broker.
	Backlog int64 `json:"backlog,omitempty"`
	// Arriving and Leaving are the rates at which events join and leave the backlog.
	Arriving Rate `json:"arriving_per_second,omitempty"`
	Leaving  Rate `json:"leaving_per_second,omitempty"`
	// TimeLeft is how long the backlog lasts at those rates, or zero if it does not shrink.
	TimeLeft Age `json:"time_left_seconds,omitempty"`
}

func (f *Flow) setBacklog(events int64, arriving, leaving Rate) {
	f.Backlog, f.Arriving, f.Leaving = events, arriving, leaving
	if net := float64(leaving - arriving); net*longestDrain.Seconds() > float64(events) {
		f.TimeLeft = Age(float64(events) / net * float64(time.Second))
	}
}

// outlasts reports whether so many events are more than a moment's work.
func (r Rate) outlasts(events int64) bool { return float64(events) > float64(r)*backlogAfter.Seconds() }

// after adds the state of a backlog to others, or puts it in the place of [StateOK].
func (f Flow) after(states []string) []string {
	if f.Backlog == 0 {
		return states
	}
	state := StateBehind
	if f.TimeLeft > 0 {
		state = StateDraining
	}
	return append(slices.DeleteFunc(states, func(s string) bool { return s == StateOK }), state)
}

// measureRoute finds the backlog of a route whose rate is known.
func (s *Status) measureRoute(tx *bounded.Tx, r *Route, tallies []outboxdb.Tally) (err error) {
	if r.Paused || !r.Served || r.Outage != "" || r.Stalled != nil {
		r.Flow = Flow{}
		return nil
	}
	events, waited, rate := r.Pending, r.OldestPending, r.Flow.Rate
	if r.Failed > 0 {
		due, since, err := outboxdb.DueRetries(tx, r.Name)
		if err != nil {
			return err
		}
		events, waited = events+due, max(waited, ageAt(s.At, since))
	}
	if waited < backlogAfter || rate == 0 && (waited < unmovedAfter || r.Lanes.total() > 0) {
		return nil
	}
	stuck, known := int64(0), true
	if r.Held > 0 && r.Failed+r.Dead > 0 {
		if stuck, known, err = outboxdb.HeldByFailures(tx, r.Name); err != nil {
			return err
		}
	}
	if known {
		events += r.Held - stuck
	}
	if events -= s.inStoppedLanes(r.Name, tallies); !rate.outlasts(events) {
		return nil
	}
	arriving, err := outboxdb.ArrivalRate(tx, r.Name)
	r.Flow.setBacklog(events, Rate(arriving), rate)
	return err
}

// inStoppedLanes estimates the waiting events of a route's lanes that are paused, out or
// stalled. Events are counted by topic and by tenant, and a lane has at most the fewer.
func (s *Status) inStoppedLanes(route string, tallies []outboxdb.Tally) (events int64) {
	byTopic, byTenant := map[string]int64{}, map[string]int64{}
	var held int64
	for _, t := range tallies {
		if t.Route != route || string(t.Status) != StatusPending && t.Status != outboxdb.Held {
			continue
		}
		switch t.Dimension {
		case outboxdb.ByTenant:
			byTenant[t.Label] += t.Events
		case outboxdb.ByTopic:
			if byTopic[t.Label] += t.Events; t.Status == outboxdb.Held {
				held += t.Events
			}
		case outboxdb.ByError:
		}
	}
	for _, l := range s.Lanes {
		if l.Route != route || l.State == StateBacklog {
			continue
		}
		n, known := byTopic[l.Name]
		if l.Tenant != "" {
			n, known = byTenant[l.Tenant], true
		} else if topic, tenant, cut := strings.Cut(l.Name, "/"); cut && !known {
			n, known = min(byTopic[topic], byTenant[tenant]), byTopic[topic] > 0
		}
		if !known && l.State != StatePaused {
			n = held // It has a name of its own, and may have all that is set aside.
		}
		events += n
	}
	return events
}

// measureConsumer finds the rate and the backlog of a consumer whose stall is known.
func measureConsumer(tx *bounded.Tx, c *Consumer) error {
	if c.Paused || !c.Running {
		return nil
	}
	rates, err := inboxdb.ReadRates(tx, c.Name)
	c.Flow.Rate = Rate(rates.Finished)
	if leaving := Rate(rates.Unparked); c.Stalled == nil && leaving > 0 && max(c.OldestParked, c.Overdue) >= backlogAfter && leaving.outlasts(c.ready) {
		c.Flow.setBacklog(c.ready, Rate(rates.Parked), leaving)
	}
	return err
}
