package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Finding is something wrong that a reconciliation check has found.
type Finding struct {
	// Check is the check's name, such as "dead_events".
	Check string `json:"check"`
	// Subject is the route, consumer or table concerned, if there is one.
	Subject string `json:"subject,omitempty"`
	Summary string `json:"summary"`
	Count   int64  `json:"count"`
	// Unit says what Count counts, such as "gaps", if not events.
	Unit string `json:"unit,omitempty"`
	// Filter, if set, selected the counted events in [Client.Search] when the check ran.
	// One that has ids may have only the first 100.
	Filter Filter `json:"filter,omitzero"`
	// Samples are the ids of a few of the events or rows counted.
	Samples  []string `json:"sample_ids"`
	NextStep string   `json:"next_step"`
}

// Selected returns how many of the counted events the filter selects.
func (f Finding) Selected() int64 {
	switch {
	case f.Filter.empty():
		return 0
	case len(f.Filter.IDs) > 0:
		return min(int64(len(f.Filter.IDs)), f.Count)
	}
	return f.Count
}

// Traceable reports whether the samples are events or aggregates, and not
// transactions, tables or replication slots.
func (f Finding) Traceable() bool {
	return !slices.Contains([]string{"gaps", "tables", "slots"}, f.Unit)
}

// CheckRun is the last run of one reconciliation check.
type CheckRun struct {
	Name      string    `json:"name"`
	CheckedAt time.Time `json:"checked_at"`
	// Findings is empty if all was well. A check that could not run has a
	// finding that says so.
	Findings []Finding `json:"findings"`
}

// Findings returns what each check of package reconcile found when it last ran,
// by name. The list is empty if none ever has.
func (c *Client) Findings(ctx context.Context) ([]CheckRun, error) {
	runs := []CheckRun{}
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		checks, err := outboxdb.Checks(tx)
		for _, check := range checks {
			run := CheckRun{Name: check.Name, CheckedAt: check.CheckedAt}
			err = cmp.Or(err, json.Unmarshal(check.Findings, &run.Findings))
			runs = append(runs, run)
		}
		return err
	})
	return runs, wrap("findings", err)
}
