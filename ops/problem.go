package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Severity says how soon a [Problem] needs someone.
type Severity string

// The severities, worst first.
const (
	Critical Severity = "critical" // work has stopped
	Warning  Severity = "warning"  // some work is late, or may come to be
	Notice   Severity = "notice"   // it is meant so, or is mending by itself
)

// Problem is one thing that is wrong now, in words for whoever is on call.
type Problem struct {
	// State is one of a route's, a consumer's or an instance's, or [StateHeld].
	State    string   `json:"state"`
	Severity Severity `json:"severity"`
	// Target is what it is about. It is zero if that is every route.
	Target  Target `json:"target,omitzero"`
	Summary string `json:"summary"`
	// Cause may quote an error, or an operator.
	Cause string `json:"cause"`
	// Since is zero if it is not known.
	Since    time.Time `json:"since,omitzero"`
	NextStep string    `json:"next_step"`
	// Command, if set, is the line that NextStep ends by referring to.
	Command string `json:"command,omitempty"`
	// Count is the number of events that Filter selects in [Client.Search].
	Count  int64  `json:"count"`
	Filter Filter `json:"filter,omitzero"`
	// Oldest is set for a stall.
	Oldest *Waiting `json:"oldest,omitempty"`
}

// Diagnosis is a [Status] with what is wrong in it.
type Diagnosis struct {
	Status
	Trouble []Trouble `json:"trouble"`
	// Problems come worst first. There are none if all is well.
	Problems []Problem `json:"problems"`
}

// Diagnose returns [Client.Status] and [Client.Trouble] of one moment, and says what they mean.
func (c *Client) Diagnose(ctx context.Context) (Diagnosis, error) {
	d := diagnoser{Diagnosis{Problems: []Problem{}}, c}
	err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		if d.Status, err = c.readStatus(tx); err == nil {
			d.Trouble, err = readTrouble(tx)
		}
		return err
	})
	if err != nil {
		return Diagnosis{}, wrap("status", err)
	}
	d.routes()
	d.consumers()
	order := []Severity{Critical, Warning, Notice}
	slices.SortStableFunc(d.Problems, func(a, b Problem) int {
		return slices.Index(order, a.Severity) - slices.Index(order, b.Severity)
	})
	return d.Diagnosis, nil
}

type diagnoser struct {
	Diagnosis
	client *Client
}

// subject is what routes and consumers have in common.
type subject struct {
	Target
	Counts
	flow  Flow
	lanes LaneCounts
}

func (s subject) owns(l Lane) bool { return l.Route == s.Route && l.Consumer == s.Consumer }

func (d *diagnoser) add(s subject, p Problem, statuses ...string) {
	p.Target = cmp.Or(p.Target, s.Target)
	if n := s.Of(statuses...); n > 0 {
		p.Count = n
		p.Filter = s.Filter(slices.DeleteFunc(slices.Clone(statuses), func(status string) bool { return s.Of(status) == 0 })...)
	}
	d.Problems = append(d.Problems, p)
}

func (d *diagnoser) change(action string, selection ...string) string {
	return d.client.Command(slices.Concat([]string{action}, selection, []string{"--reason", "WHY"})...)
}

// ago returns the zero time for no age.
func (d *diagnoser) ago(age Age) time.Time {
	if age == 0 {
		return time.Time{}
	}
	return d.At.Add(-time.Duration(age))
}

func (d *diagnoser) paused(s subject, p *Pause, served bool) {
	next := "When that is over, resume it."
	if !served {
		next = "No relay serves it either. When the pause is over, start one and resume it."
	}
	d.add(s, Problem{
		State: StatePaused, Severity: Notice, Summary: fmt.Sprintf("The %s is paused", s.Target), Cause: pausedBy(p), Since: p.Since,
		NextStep: next, Command: d.change("resume", s.Flags()...),
	}, UndeliveredStatuses()...)
}

func pausedBy(p *Pause) string { return p.Actor + " paused it: " + p.Reason }

// stalled is for a stall that no state of the whole explains. The process is the one to look into.
func (d *diagnoser) stalled(s subject, oldest *Waiting, process string) {
	p := Problem{
		State: StateStalled, Severity: Critical, Summary: fmt.Sprintf("The %s is stalled", s.Target), Since: d.ago(oldest.Waited), Oldest: oldest,
		Cause:    "Nothing has finished for a minute, and no error says why. A call or a handler may hang.",
		NextStep: fmt.Sprintf("Search the log of %s for the oldest event, and restart it if that shows no cause. If the event is in the way, discard it.", process),
		Command:  d.change("discard", append(s.Flags(), oldest.Flags()...)...),
	}
	if i := slices.IndexFunc(d.Lanes, func(l Lane) bool { return s.owns(l) && l.Pause == nil && l.Reason != "" }); i >= 0 {
		p.Cause, p.NextStep, p.Command = d.Lanes[i].Reason, fmt.Sprintf("Mend what the lane %q depends on. It then goes on by itself.", d.Lanes[i].Name), ""
	}
	d.add(s, p, UndeliveredStatuses()...)
}

func (d *diagnoser) backlog(s subject, waited Age) {
	f := s.flow
	p := Problem{
		State: StateBehind, Severity: Warning, Summary: fmt.Sprintf("The %s is not catching up", s.Target), Since: d.ago(waited),
		Cause:    fmt.Sprintf("It has a backlog. Events leave that at %s, and join it at %s.", f.Leaving, f.Arriving),
		NextStep: "Make its destination or its handler faster, or find out who sends so much.", Command: d.client.Command("status", "--backlog"),
	}
	switch {
	case f.Backlog == 0:
		return
	case f.TimeLeft > 0:
		p.State, p.Severity, p.Summary = StateDraining, Notice, fmt.Sprintf("The %s is draining, with about %s left", s.Target, f.TimeLeft)
		p.NextStep, p.Command = "Nothing needs doing.", ""
	case f.Leaving == 0:
		p.Cause, p.NextStep, p.Command = "Events wait, and no delivery has been reported lately.", "Look in its relay's log.", ""
	}
	if s.Consumer != "" {
		d.add(s, p, StatusFailed, StatusHeld, StatusScheduled)
	} else {
		d.add(s, p, StatusPending, StatusFailed, StatusHeld)
	}
}

// failures sums up the subject's trouble. stall is set if that is all that it has had to do for a minute.
func (d *diagnoser) failures(s subject, stall *Waiting) {
	groups := slices.DeleteFunc(slices.Clone(d.Trouble), func(t Trouble) bool { return t.Route != s.Route || t.Consumer != s.Consumer })
	if len(groups) == 0 {
		return
	}
	t := groups[0]
	p := Problem{
		State: StateBlocked, Severity: Warning, Summary: fmt.Sprintf("The %s has events that keep failing", s.Target), Oldest: stall,
		Cause: t.ErrorCode + ": " + t.ErrorMessage, Since: slices.MinFunc(groups, func(a, b Trouble) int { return a.Since.Compare(b.Since) }).Since,
		NextStep: "Mend the cause. They are tried again by themselves.",
	}
	if len(groups) > 1 || t.Varies {
		p.Cause = "One of its errors is " + p.Cause
	}
	if s.Dead > 0 {
		p.Summary, p.NextStep = fmt.Sprintf("The %s has dead events", s.Target), "Mend each error's cause and retry its events, or discard them."
		if s.Failed > 0 {
			p.Summary = fmt.Sprintf("The %s has dead and failed events", s.Target)
		}
	}
	if s.Dead > 0 || stall != nil {
		p.Severity = Critical
	}
	switch {
	case !slices.ContainsFunc(groups, func(t Trouble) bool { return t.Offers(retry.name) }):
		p.Severity, p.NextStep = Warning, "A repair of them is recorded, and waits for a relay."
	case len(groups) > 1 || s.Dead == 0:
	case t.Kind == Inbox && t.ErrorCode == forgottenCode:
		p.NextStep = "They may be repeats. Retry, by id, those whose effect is missing, and discard the rest."
	default:
		p.NextStep, p.Command = "Mend the cause, then retry them.", d.change(retry.name, t.Flags()...)
	}
	d.add(s, p, StatusFailed, StatusDead)
}

// held explains the HELD events, unless a problem of the whole subject does.
func (d *diagnoser) held(s subject, explained bool) {
	p := Problem{State: StateHeld, Severity: Warning, Summary: fmt.Sprintf("The %s holds events back", s.Target), Since: d.ago(s.OldestParked)}
	switch {
	case s.Held == 0:
		return
	case s.Failed+s.Dead > 0:
		p.Cause, p.NextStep = "A failed or dead event holds back the later ones of its key.", "Repair the failed and dead events. Those behind them follow in order."
	case explained:
		return
	case s.Consumer != "":
		p.Cause, p.NextStep = "They wait for a missing version, or in the backlog of a slow or paused key or lane.", "If they stay, check for missing versions."
		p.Command = d.client.Command("reconcile")
	default:
		p.Cause, p.NextStep = "They are set aside as the backlog of a slow or paused key or lane.", "They come back as fast as their lane takes them."
	}
	d.add(s, p, StatusHeld)
}

// parts names the first of the subject's lanes in some states, and counts the rest.
func (d *diagnoser) parts(s subject, count int64, states ...string) {
	i := slices.IndexFunc(d.Lanes, func(l Lane) bool { return s.owns(l) && slices.Contains(states, l.State) })
	if i < 0 {
		return
	}
	l := d.Lanes[i]
	p := Problem{
		State: StateDegraded, Severity: Warning, Target: l.Target(), Summary: fmt.Sprintf("The %s is %s", l.Target(), l.State), Since: l.Since,
		Cause: cmp.Or(l.Reason, "Its events have waited a minute, and none has finished."), Oldest: l.Oldest,
		NextStep: "Mend what it depends on; other lanes go on meanwhile. If that will take long, pause it.", Command: d.change("pause", l.Target().Flags()...),
	}
	if !strings.Contains(l.Name, "/") {
		p.NextStep += " That stops it for every tenant."
	}
	switch l.State {
	case StateOutage:
		p.Summary = fmt.Sprintf("The %s is in an outage", l.Target())
	case StatePaused:
		p.State, p.Severity, p.Cause = StatePaused, Notice, pausedBy(l.Pause)
		p.NextStep, p.Command = "When that is over, resume it.", d.change("resume", l.Target().Flags()...)
	}
	if l.Name+l.Tenant == "" { // It has no topic, and no flag selects it alone.
		p.Summary, p.NextStep, p.Command = fmt.Sprintf("The %s has a lane in trouble", s.Target), "Mend what it depends on.", ""
	}
	if t, found := d.failureOf(l); found && l.Reason == "" {
		p.Cause = fmt.Sprintf("Its oldest event is %s, with the error code %q.", strings.ToLower(t.Status), t.ErrorCode)
		p.NextStep, p.Command = "Repair the failed and dead events. The lane then goes on by itself.", ""
	}
	if count > 1 {
		p.Summary += fmt.Sprintf(", with %d more", count-1)
	} else {
		p.Count, p.Filter = l.Count, l.Filter
	}
	d.add(s, p)
}

// failureOf returns the group that has a lane's oldest event among its samples.
func (d *diagnoser) failureOf(l Lane) (Trouble, bool) {
	for _, t := range d.Trouble {
		if l.Oldest != nil && t.Route == l.Route && t.Consumer == l.Consumer && slices.Contains(t.Samples, l.Oldest.ID) {
			return t, true
		}
	}
	return Trouble{}, false
}

// details adds what is wrong with some of a subject's events and lanes. halted says
// that a problem of the whole has been added, which its lanes would only repeat.
func (d *diagnoser) details(s subject, halted bool, stall *Waiting) {
	d.failures(s, stall)
	if !halted {
		d.parts(s, s.lanes.Stalled+s.lanes.Outage, StateStalled, StateOutage)
	}
	d.held(s, halted || s.flow.Backlog > 0)
	d.parts(s, s.lanes.Paused, StatePaused)
}
