package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Trouble is the FAILED or the DEAD events of one route or consumer that have
// the same error code.
type Trouble struct {
	Kind      Kind   `json:"kind"`
	Route     string `json:"route,omitempty"`
	Consumer  string `json:"consumer,omitempty"`
	Status    string `json:"status"`
	ErrorCode string `json:"error_code"`
	Count     int64  `json:"count"`
	// ErrorMessage and Since are those of the group's first event.
	ErrorMessage string    `json:"error_message"`
	Since        time.Time `json:"since"`
	// Samples are the ids of its first five.
	Samples []string `json:"sample_ids"`
}

// Filter selects the group's events.
func (t Trouble) Filter() Filter {
	return Filter{Kind: t.Kind, Route: t.Route, Consumer: t.Consumer, Statuses: []string{t.Status}, ErrorCode: t.ErrorCode}
}

// Trouble groups the events that need attention, largest group first.
func (c *Client) Trouble(ctx context.Context) ([]Trouble, error) {
	groups := []Trouble{}
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		outbox, err := outboxdb.Troubles(tx)
		if err != nil {
			return err
		}
		for _, t := range outbox {
			groups = append(groups, Trouble{
				Kind: Outbox, Route: t.Route, Status: string(t.Status), ErrorCode: t.ErrorCode, Count: t.Count,
				ErrorMessage: t.ErrorMessage, Since: t.Since, Samples: t.Samples,
			})
		}
		inbox, err := readInboxTrouble(tx)
		groups = append(groups, inbox...)
		return err
	})
	slices.SortStableFunc(groups, func(a, b Trouble) int { return cmp.Compare(b.Count, a.Count) })
	return groups, wrap("trouble", err)
}
