package ops

import (
	"context"
	"slices"
	"strings"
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
	// Partial means that [Page.Quick] has left out older events, which might be on this page.
	Partial bool `json:"partial,omitempty"`
	// Note says why a filter that names no kind has left the inbox out, unless it is for a route or a delivery.
	Note string `json:"note,omitempty"`
}

// Search returns the events that match a filter, of every kind unless it names one.
//
// Statuses are as in [Counts], so that each count has a filter. PENDING takes in
// PUBLISHING, and every replay or delayed event that is due.
func (c *Client) Search(ctx context.Context, f Filter, page Page) (Found, error) {
	var found Found
	for _, status := range f.Statuses {
		if f.Kind == "" && f.Consumer == "" && !slices.Contains(Statuses(), spellStatus(status)) {
			return found, wrap("search", errorf(ErrInvalid, "there is no status %q; the statuses are %s", status, strings.Join(Statuses(), ", ")))
		}
	}
	p, err := newPager(f.Split(), page)
	if err != nil {
		return found, wrap("search", err)
	}
	err = c.db.Read(ctx, func(tx *bounded.Tx) error {
		b, err := readBounds(tx, p)
		if err == nil {
			found.Note, err = inboxLeftOut(tx, f)
		}
		if err != nil {
			return err
		}
		step, quick := walk{asCounted: true, floor: b.floor}, page.Quick && f.Until.IsZero()
		if quick {
			step.floor, step.horizon = b.quickFloor, b.horizon
		}
		if found.Listing, err = p.read(tx, step); err != nil {
			return err
		}
		for _, part := range p.parts {
			n, full := int64(p.fetched[part.Kind]), p.fetched[part.Kind] > p.limit
			stopped := quick && !full && !p.at.Newer && b.leaveOut(part.Kind)
			found.Partial = found.Partial || stopped
			if full || !p.first() {
				if n, stopped, err = total(tx, part, walk{asCounted: true, floor: b.floor, horizon: b.horizon}, p.at.Top); err != nil {
					return err
				}
			}
			found.Total, found.AtLeast = found.Total+max(n, int64(p.fetched[part.Kind])), found.AtLeast || stopped
		}
		return nil
	})
	return found, wrap("search", err)
}

// inboxLeftOut returns a [Found.Note], if the database has consumers.
func inboxLeftOut(tx *bounded.Tx, f Filter) (string, error) {
	if f.reachesInbox() || f.Kind != "" || f.Route != "" || f.ByDelivery {
		return "", nil
	} else if names, err := consumerNames(tx, ""); len(names) == 0 {
		return "", err
	} else if f.NoTenant {
		return "The inbox is left out, since it cannot be searched for messages without a tenant.", nil
	}
	return "The inbox is left out, since it does not store an aggregate's type. To take it in, search without that.", nil
}

// bounds are the floors and the horizon of a search's walks.
type bounds struct {
	// floor leaves out no match. The others leave mostScanned events to go through.
	floor, quickFloor int64
	horizon           time.Time
}

func (b bounds) leaveOut(kind Kind) bool {
	return kind == Outbox && b.quickFloor > b.floor || kind == Inbox && !b.horizon.IsZero()
}

func readBounds(tx *bounded.Tx, p *pager) (b bounds, err error) {
	for _, f := range p.parts {
		if f.Kind == Inbox {
			b.horizon, err = inboxdb.Horizon(tx, f.forInbox(walk{}), mostScanned)
		} else if f.Kind == Outbox && f.forOutbox(walk{}).Scans() && !f.ByDelivery {
			var c outboxdb.Cursors
			if c, err = readCursors(tx, f.Route); err == nil {
				b.floor, err = outboxdb.FloorAt(tx, c, f.Since)
			}
			start := c.Head
			if after := p.at.After[Outbox]; after != nil {
				start = after.Position
			} else if slices.Equal(f.Statuses, []string{StatusPublished}) {
				start = c.Mark() // A backlog is no part of the search.
			}
			b.quickFloor = max(b.floor, start-mostScanned)
		}
		if err != nil {
			break
		}
	}
	return b, err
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
