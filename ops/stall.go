package ops

import (
	"cmp"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
)

// Instance is an instance of a consumer. One that has not stopped cleanly is listed for
// ten minutes after its last heartbeat.
type Instance struct {
	ID       string    `json:"id"`
	Consumer string    `json:"consumer"`
	SeenAt   time.Time `json:"seen_at"`
	// Running is true if it has been seen in the last half minute.
	Running bool `json:"running"`
	// Stalled is set if its messages have waited a minute and it has finished none.
	Stalled *Waiting `json:"stalled,omitempty"`
}

// State returns [StateSilent], [StateStalled] or [StateOK].
func (i Instance) State() string {
	switch {
	case !i.Running:
		return StateSilent
	case i.Stalled != nil:
		return StateStalled
	}
	return StateOK
}

// watchRoutes adds the stalls, lanes, pauses and flow of routes that have been counted.
func (s *Status) watchRoutes(tx *bounded.Tx, tallies []outboxdb.Tally) error {
	var names, idle []string
	for _, r := range s.Routes {
		if names = append(names, r.Name); time.Duration(r.OldestPending) < stall.After {
			idle = append(idle, r.Name)
		}
	}
	stalls, err := outboxdb.Stalls(tx, names, idle)
	if err != nil {
		return err
	}
	setAside, err := outboxdb.OldestSetAside(tx)
	if err != nil {
		return err
	}
	reports, err := outboxdb.Reports(tx)
	if err != nil {
		return err
	}
	backfills, err := outboxdb.Backfills(tx)
	if err != nil {
		return err
	}
	pauses, err := outboxdb.Pauses(tx)
	for i := 0; i < len(s.Routes) && err == nil; i++ {
		r := &s.Routes[i]
		if j := slices.IndexFunc(backfills, func(b outboxdb.Backfill) bool { return b.Route == r.Name }); j >= 0 {
			r.Backfill = backfills[j].Operation
		}
		r.Stalled = waiting(stalls[r.Name], time.Now())
		if j := slices.IndexFunc(setAside, func(b outboxdb.SetAside) bool { return b.Route == r.Name }); j >= 0 {
			r.OldestPending = max(r.OldestPending, ageAt(s.At, &setAside[j].Since))
		}
		if j := slices.IndexFunc(reports, func(report outboxdb.StoredReport) bool { return report.Route == r.Name }); j >= 0 {
			report, err := s.addLanes(Lane{Route: r.Name}, &r.Lanes, reports[j].Lanes)
			if err != nil {
				return err
			}
			r.Flow.Rate, r.movedAt = Rate(report.Rate), *cmp.Or(reports[j].MovedAt, new(time.Time))
		}
		r.Pause = s.addPauses(Lane{Route: r.Name}, &r.Lanes, pauses)
		err = s.measureRoute(tx, r, tallies)
	}
	s.countPaused(tallies)
	return err
}

// watchConsumers adds the instances, stalls, lanes, pauses and flow of consumers that have been counted.
func (s *Status) watchConsumers(tx *bounded.Tx) error {
	instances, err := inboxdb.Instances(tx)
	if err != nil {
		return err
	}
	pauses, err := inboxdb.Pauses(tx)
	for i := 0; i < len(s.Consumers) && err == nil; i++ {
		c := &s.Consumers[i]
		if err := s.watchConsumer(tx, c, instances); err != nil {
			return err
		}
		c.Pause = s.addPauses(Lane{Consumer: c.Name}, &c.Lanes, pauses)
		err = measureConsumer(tx, c)
	}
	return err
}

func (s *Status) watchConsumer(tx *bounded.Tx, c *Consumer, instances []inboxdb.Instance) error {
	var parked []inboxdb.StalledLane
	if c.Undelivered() > 0 {
		var err error
		if parked, err = inboxdb.Stalls(tx, c.Name, c.Dead > 0 && c.Held > 0); err != nil {
			return err
		} else if len(parked) > 0 && parked[0].Whole {
			c.Stalled = waiting(parked[0].Event, s.At)
		}
	}
	for _, i := range instances {
		if i.Consumer != c.Name {
			continue
		}
		instance := Instance{ID: i.ID, Consumer: i.Consumer, SeenAt: i.SeenAt, Running: i.Running}
		if i.Running {
			report, err := s.addLanes(Lane{Consumer: c.Name, Instance: i.ID}, &c.Lanes, i.Report)
			if err != nil {
				return err
			}
			instance.Stalled = waiting(report.Stalled, s.At)
		}
		if w := instance.Stalled; w != nil && (c.Stalled == nil || w.Waited > c.Stalled.Waited) {
			c.Stalled = w
		}
		s.Instances = append(s.Instances, instance)
	}
	s.addParkedLanes(c, parked)
	return nil
}

// addParkedLanes lists the lanes that only the database knows to be stalled. Where instances
// report one in lesser trouble, this takes the place of that, with its reason.
func (s *Status) addParkedLanes(c *Consumer, parked []inboxdb.StalledLane) {
	reported := map[string]Lane{}
	for _, l := range s.Lanes {
		if l.Consumer == c.Name && reported[l.Name].State != StateStalled {
			reported[l.Name] = l
		}
	}
	for i, p := range parked {
		known := reported[p.Name()]
		switch known.State {
		case StateStalled:
			continue
		case StateOutage:
			c.Lanes.Outage = max(c.Lanes.Outage-1, 0)
		case StateBacklog:
			c.Lanes.Backlog = max(c.Lanes.Backlog-1, 0)
		}
		if c.Lanes.Stalled++; i < stall.MaxLanes || known.State != "" {
			s.Lanes = slices.DeleteFunc(s.Lanes, func(l Lane) bool { return l.Consumer == c.Name && l.Name == p.Name() })
			s.Lanes = append(s.Lanes, Lane{
				Consumer: c.Name, Name: p.Name(), State: StateStalled, Since: p.Since, Reason: known.Reason, Oldest: waiting(p.Event, s.At),
			})
		}
	}
}

// withStall puts a stall before the state that may explain it.
func withStall(stalled *Waiting, state string) []string {
	switch {
	case stalled == nil:
		return []string{state}
	case state == StateOK:
		return []string{StateStalled}
	}
	return []string{StateStalled, state}
}
