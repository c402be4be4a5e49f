package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// These bound the work that a search does beyond finding its page.
const (
	// mostCounted is where a total stops, unless only undelivered events can match.
	mostCounted = 500
	// mostScanned is how many events of a kind it goes through without an index.
	mostScanned = 20_000
)

// Found is a page of a search.
type Found struct {
	Listing
	// Total counts the matches of all pages. It is exact for undelivered statuses.
	// Otherwise counting may stop early, and then AtLeast is set.
	Total   int64 `json:"total"`
	AtLeast bool  `json:"total_at_least,omitempty"`
	// Notes say what was left out.
	Notes []string `json:"notes,omitempty"`
}

// Search returns the events that match a filter, of every kind unless it names one.
//
// Statuses are as in [Counts], so that each count has a filter. PENDING takes in
// PUBLISHING, and every replay or delayed event that is due.
func (c *Client) Search(ctx context.Context, f Filter, page Page) (Found, error) {
	var found Found
	p, err := newPager(f.Split(), page)
	if err != nil {
		return found, wrap("search", err)
	}
	err = c.db.Read(ctx, func(tx *bounded.Tx) error {
		step, err := searchBounds(tx, p.parts)
		if err != nil {
			return err
		}
		counting := step
		if f.Kind != "" || f.Consumer != "" {
			step.horizon = time.Time{} // Whoever asks for the inbox gets all of it.
		}
		if found.Listing, err = p.read(tx, step); err != nil {
			return err
		}
		if !step.horizon.IsZero() && p.fetched[Inbox] <= p.limit {
			found.AtLeast = true
			found.Notes = []string{fmt.Sprintf("Inbox messages that were finished before %s are left out. Search the inbox alone to go through those.", stamp(step.horizon))}
		}
		for _, part := range p.parts {
			n, stopped := int64(p.fetched[part.Kind]), false
			if !p.first() || p.fetched[part.Kind] > p.limit {
				if n, stopped, err = total(tx, part, counting, p.at.Top); err != nil {
					return err
				}
			}
			found.Total, found.AtLeast = found.Total+max(n, int64(p.fetched[part.Kind])), found.AtLeast || stopped
		}
		return nil
	})
	return found, wrap("search", err)
}

// searchBounds returns a walk whose floor leaves out no match, and whose horizon may.
func searchBounds(tx *bounded.Tx, parts []Filter) (step walk, err error) {
	step.asCounted = true
	for _, f := range parts {
		switch {
		case f.Kind == Inbox:
			step.horizon, err = inboxdb.Horizon(tx, f.forInbox(step), mostScanned)
		case f.Kind == Outbox && !f.ByDelivery:
			var c outboxdb.Cursors
			if c, err = outboxdb.ReadCursors(tx); err == nil {
				step.floor, err = outboxdb.FloorAt(tx, c, f.Since)
			}
		}
		if err != nil {
			break
		}
	}
	return step, err
}

// total counts the events of a clean filter, and says whether it stopped early. It goes
// through the log from the position top.
func total(tx *bounded.Tx, f Filter, step walk, top int64) (n int64, stopped bool, err error) {
	step.limit = mostCounted + 1
	switch f.Kind {
	case Inbox:
		n, stopped, err = inboxdb.Count(tx, f.forInbox(step), mostCounted)
		return n, stopped || !step.horizon.IsZero(), err
	case Workflow:
		if len(f.Statuses) > 0 && !slices.Contains(f.Statuses, StatusSucceeded) {
			step.limit = maxPage + 1
		}
	case Outbox:
		c, err := readCursors(tx, f.Route)
		if err != nil {
			return 0, false, err
		}
		if n, counted, err := outboxdb.CountUndelivered(tx, c, f.forOutbox(step)); counted {
			return n, false, err
		}
		if len(f.IDs) > 0 {
			step.limit = maxPage + 1
		}
		if f.forOutbox(step).Scans() && top > 0 {
			stopped = top-mostScanned > step.floor
			step.floor, step.after = max(step.floor, top-mostScanned), &place{Position: top + 1}
		}
	}
	events, err := find(tx, f, step)
	return int64(min(len(events), step.limit-1)), stopped || len(events) == step.limit, err
}
