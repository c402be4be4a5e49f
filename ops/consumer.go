package ops

import (
	"cmp"
	"fmt"
	"slices"
	"time"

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
	// Counts are of its parked messages. Pending is zero: those are in the broker.
	Counts
	// Overdue is how long its longest-due retry has been due.
	Overdue Age `json:"overdue_seconds"`
	// Lost counts the messages of its [Client.Losses].
	Lost int64 `json:"lost"`
}

// State sums the consumer up in a word: paused, stopped, blocked (some message
// is FAILED or DEAD), lost (a broker has dropped some) or ok.
func (c Consumer) State() string {
	switch {
	case c.Paused:
		return "paused"
	case !c.Running:
		return "stopped"
	case c.Failed+c.Dead > 0:
		return "blocked"
	case c.Lost > 0:
		return "lost"
	}
	return "ok"
}

// Stranded reports whether it has parked messages and no instance to handle them,
// as after a change of its name: see [Client.RenameConsumer].
func (c Consumer) Stranded() bool { return !c.Running && c.Failed+c.Dead+c.Held+c.Scheduled > 0 }

func listConsumers(tx *bounded.Tx) ([]Consumer, error) {
	return bounded.Structs[Consumer](tx, `
		SELECT consumer AS name, seen_at > now() - interval '30 seconds' AS running, paused, seen_at, last_processed_at,
		       (SELECT o.created_at FROM @schema@.inbox_pause p JOIN @schema@.operation o ON o.id = p.operation_id
		        WHERE p.consumer = c.consumer) AS paused_at
		FROM @schema@.inbox_progress c ORDER BY consumer`, nil)
}

// consumerNames returns the given name if it exists, and all names for an empty one.
func consumerNames(tx *bounded.Tx, name string) ([]string, error) {
	names, err := bounded.Values[string](tx, `SELECT consumer FROM @schema@.inbox_consumer ORDER BY 1`, nil)
	if err != nil || name == "" {
		return names, err
	}
	if slices.Contains(names, name) {
		return []string{name}, nil
	}
	l, err := readLineage(tx, name)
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
	groups, err := bounded.Structs[struct {
		Consumer, Status string
		Events           int64
		Oldest, Due      *time.Time
	}](tx, `SELECT consumer, status, count(*) AS events, min(next_attempt_at) AS due,
		       min(parked_at) FILTER (WHERE status <> 'SCHEDULED') AS oldest
		FROM @schema@.inbox_parked GROUP BY 1, 2`, nil)
	for i := range consumers {
		c := &consumers[i]
		for _, loss := range losses {
			if loss.Consumer == c.Name {
				c.Lost += loss.Messages()
			}
		}
		for _, group := range groups {
			if group.Consumer == c.Name {
				counts := countOf(group.Status, group.Events)
				counts.OldestParked = ageAt(now, group.Oldest)
				c.add(counts)
				c.Overdue = max(c.Overdue, ageAt(now, group.Due))
			}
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

func readInboxTrouble(tx *bounded.Tx) ([]Trouble, error) {
	return bounded.Structs[Trouble](tx, `
		SELECT 'inbox' AS kind, consumer, status, error_code, count(*) AS count, min(parked_at) AS since,
		       coalesce(min(last_error_message) FILTER (WHERE n = 1), '') AS error_message,
		       array_agg(event_id ORDER BY n) FILTER (WHERE n <= 5) AS samples
		FROM (SELECT consumer, status, coalesce(last_error_code, '') AS error_code, parked_at, last_error_message, event_id,
		             row_number() OVER (PARTITION BY consumer, status, last_error_code ORDER BY id) AS n
		      FROM @schema@.inbox_parked WHERE status IN ('FAILED', 'DEAD')) p
		GROUP BY 2, 3, 4 ORDER BY 2, 3, 4`, nil)
}
