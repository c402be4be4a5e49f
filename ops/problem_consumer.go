package ops

import (
	"cmp"
	"fmt"
	"slices"
)

func (d *diagnoser) consumers() {
	for _, c := range d.Consumers {
		s, halted := subject{c.Target(), c.Counts, c.Flow, c.Lanes}, true
		stuck := slices.IndexFunc(d.Instances, func(i Instance) bool { return i.Consumer == c.Name && i.Stalled != nil })
		var byFailures *Waiting
		switch {
		case !c.Running && (!c.Paused || c.Stranded()):
			d.stopped(s, c)
		case !c.Running: // A pause is how one says that a consumer is gone for good.
		case c.Pause != nil:
			d.paused(s, c.Pause, true)
		case c.Stalled != nil && stuck >= 0:
			d.stalled(s, c.Stalled, fmt.Sprintf("the instance %q", d.Instances[stuck].ID))
		case c.Stalled != nil && c.Failed+c.Dead == 0:
			d.stalled(s, c.Stalled, "the consumer")
		default:
			halted, byFailures = false, c.Stalled
			d.backlog(s, cmp.Or(c.OldestParked, c.Overdue))
		}
		d.details(s, halted, byFailures)
		d.mishaps(s, c)
	}
}

func (d *diagnoser) stopped(s subject, c Consumer) {
	p := Problem{
		State: StateStopped, Severity: Critical, Summary: fmt.Sprintf("The %s is not running", s.Target), Since: c.SeenAt, Oldest: c.Stalled,
		Cause:    "Every instance has stopped, or cannot reach the database. New messages wait in the broker, or those of local routes in the inbox.",
		NextStep: "Start it. If it is gone for good, say so with a pause.", Command: d.change("pause", s.Flags()...),
	}
	if c.Stranded() {
		p.NextStep, p.Command = "Start it. If it has a new name, give that its parked messages.", d.change("inbox", "rename", c.Name, "NEW")
	}
	d.add(s, p, UndeliveredStatuses()...)
}

// mishaps adds the problems that only a consumer has.
func (d *diagnoser) mishaps(s subject, c Consumer) {
	if c.Lost > 0 {
		d.add(s, Problem{
			State: StateLost, Severity: Critical, Summary: fmt.Sprintf("The %s has lost work: a broker has dropped messages that it had not read", s.Target),
			Cause: "They expired, or their topic or queue was deleted or purged.", Since: c.lostAt,
			NextStep: "Find out what to replay.", Command: d.client.Command("reconcile"),
		})
	}
	if c.Format1 && !c.Paused && c.Lanes.Paused > 0 {
		d.add(s, Problem{
			State: StateStopped, Severity: Critical, Summary: fmt.Sprintf("An instance of the %s handles nothing", s.Target),
			Cause: "It runs format 1, and handles nothing in any lane while one is paused.", NextStep: "Upgrade it, or resume the paused lanes and tenants.",
		})
	}
	silent := slices.DeleteFunc(slices.Clone(d.Instances), func(i Instance) bool { return i.Consumer != c.Name || i.Running })
	if c.Running && len(silent) > 0 {
		last := slices.MaxFunc(silent, func(a, b Instance) int { return a.SeenAt.Compare(b.SeenAt) })
		d.add(s, Problem{
			State: StateSilent, Severity: Warning, Summary: fmt.Sprintf("The instance %q of the %s is silent", last.ID, s.Target), Since: last.SeenAt,
			Cause: "It has died, or cannot reach the database.", NextStep: "Look in its log. Other instances go on meanwhile.",
		})
	}
}
