package ops

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Consumer is the state of one inbox consumer.
type Consumer struct {
	Name string `json:"name"`
	// Running is true if an instance has been seen in the last half minute.
	Running         bool       `json:"running"`
	Paused          bool       `json:"paused"`
	PausedAt        *time.Time `json:"paused_at,omitempty"`
	SeenAt          time.Time  `json:"seen_at"`
	LastProcessedAt *time.Time `json:"last_processed_at,omitempty"`
	// Format1 is true if an instance of the first release has been seen in the last half
	// minute. That stops wholly while a lane or a tenant is paused.
	Format1 bool `json:"format_1,omitempty"`
	// Counts are of its parked messages. Pending is zero: those are in the broker.
	Counts
	// Overdue is how long its longest-due retry has been due.
	Overdue Age `json:"overdue_seconds"`
	// Lost counts the messages of its [Client.Losses].
	Lost int64 `json:"lost"`
	// GivenUp counts the GIVEN_UP messages among the last 1,000 that an effect has finished.
	GivenUp int64 `json:"given_up,omitempty"`
	// Stalled is set if one of its instances is stalled, or if parked messages have waited a
	// minute and it has finished none in that time.
	Stalled *Waiting   `json:"stalled,omitempty"`
	Lanes   LaneCounts `json:"lanes,omitzero"`
	// Pause is set while it is Paused.
	Pause *Pause `json:"pause,omitempty"`
	Flow  Flow   `json:"flow"`

	// ready counts the parked messages that are known to wait only for their turn.
	ready  int64
	lostAt time.Time
}

// Target names the whole consumer.
func (c Consumer) Target() Target { return Target{Consumer: c.Name} }

// State sums the consumer up as the first that applies of [StatePaused], [StateStalled],
// [StateStopped], [StateDegraded], [StateBlocked], [StateLost], [StateBehind],
// [StateDraining] and [StateOK].
func (c Consumer) State() string { return c.States()[0] }

// States is as [Route.States].
func (c Consumer) States() []string {
	state := StateOK
	switch {
	case c.Paused:
		return []string{StatePaused} // An instance may not have seen the pause yet.
	case !c.Running:
		state = StateStopped
	case c.Stalled == nil && c.Lanes.degraded():
		state = StateDegraded
	case c.Failed+c.Dead > 0:
		state = StateBlocked
	case c.Lost > 0:
		state = StateLost
	}
	return c.Flow.after(withStall(c.Stalled, state))
}

// Stranded reports whether it has parked messages and no instance to handle them,
// as after a change of its name: see [Client.RenameConsumer].
func (c Consumer) Stranded() bool { return !c.Running && c.Failed+c.Dead+c.Held+c.Scheduled > 0 }

func listConsumers(tx *bounded.Tx) ([]Consumer, error) {
	states, err := inboxdb.Consumers(tx)
	consumers := make([]Consumer, len(states))
	for i, s := range states {
		consumers[i] = Consumer{
			Name: s.Name, Running: s.Running, Paused: s.Paused, PausedAt: s.PausedAt, SeenAt: s.SeenAt, LastProcessedAt: s.LastProcessedAt, Format1: s.Format1,
		}
	}
	return consumers, err
}

// consumerNames returns the given name if it exists, and all names for an empty one.
func consumerNames(tx *bounded.Tx, name string) ([]string, error) {
	names, err := inboxdb.ConsumerNames(tx)
	if err != nil || name == "" {
		return names, err
	}
	if slices.Contains(names, name) {
		return []string{name}, nil
	}
	l, err := inboxdb.ReadLineage(tx, name)
	if err == nil && l.Successor != "" {
		err = errorf(ErrNotFound, "the consumer %q has been renamed to %q", name, l.Successor)
	}
	return nil, cmp.Or(err, unknown("consumer", name, names))
}

func readConsumers(tx *bounded.Tx, now time.Time) ([]Consumer, error) {
	consumers, err := listConsumers(tx)
	if err != nil {
		return nil, err
	}
	losses, err := readLosses(tx)
	if err != nil {
		return nil, err
	}
	givenUp, err := inboxdb.CountGivenUp(tx)
	if err != nil {
		return nil, err
	}
	groups, err := inboxdb.CountParked(tx)
	for i := range consumers {
		c := &consumers[i]
		c.GivenUp = givenUp[c.Name]
		for _, loss := range losses {
			if loss.Consumer == c.Name {
				c.Lost, c.lostAt = c.Lost+loss.Messages(), cmp.Or(c.lostAt, loss.FoundAt)
			}
		}
		var inLine, blockers int64
		for _, group := range groups {
			if group.Consumer == c.Name {
				counts := countOf(group.Status, group.Count)
				counts.OldestParked = ageAt(now, group.Oldest)
				c.add(counts)
				c.Overdue = max(c.Overdue, ageAt(now, group.Due))
				switch c.ready += group.Ready; group.Status {
				case StatusHeld:
					inLine = max(group.Count-group.Ready-group.Early, 0)
					blockers += group.Early
				case StatusFailed, StatusDead:
					blockers += group.Count - group.Ready
				}
			}
		}
		if blockers == 0 {
			c.ready += inLine
		}
	}
	return consumers, err
}

func consumerObstacles(tx *bounded.Tx, names map[string]bool) (notes []string, err error) {
	consumers, err := listConsumers(tx)
	for _, c := range consumers {
		if names[c.Name] && (c.Paused || !c.Running) {
			notes = append(notes, fmt.Sprintf("The consumer %q is %s; it handles nothing for now.", c.Name, c.State()))
		}
	}
	return notes, err
}

// partialPauseNotes says if the pause of a part of a consumer stops more than that.
func partialPauseNotes(tx *bounded.Tx, name string) ([]string, error) {
	consumers, err := listConsumers(tx)
	if !slices.ContainsFunc(consumers, func(c Consumer) bool { return c.Name == name && c.Format1 }) {
		return nil, err
	}
	return []string{fmt.Sprintf("An instance of the consumer %q runs format 1, which cannot pause a part: "+
		"it handles nothing, in any lane, until it is upgraded or this is resumed.", name)}, err
}
