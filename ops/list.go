package ops

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// List returns the events that match a filter, as a repair selects them: of one kind,
// and by their stored statuses. To look for events, use [Client.Search].
func (c *Client) List(ctx context.Context, f Filter, page Page) (Listing, error) {
	var listing Listing
	p, err := newPager([]Filter{f}, page)
	if err == nil {
		err = c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
			listing, err = p.read(tx, walk{})
			return err
		})
	}
	return listing, wrap("list", err)
}

// walk is one step through the events of a filter.
type walk struct {
	after     *place
	ascending bool
	limit     int
	// positions, if any, are the only events of the outbox to look at.
	positions []int64
	// copies takes in, for each id, the outbox's rows of that message for further topics.
	copies bool
	// parkedBy, if set, leaves out the events that were not parked by then.
	parkedBy time.Time
	// asCounted takes the statuses as [Counts] has them, not as they are stored.
	asCounted bool
	// floor and horizon keep a search that no index serves to the outbox's events above
	// a position, and to the inbox's messages that were not finished before a time.
	floor   int64
	horizon time.Time
}

// place is an event's place in its kind's order.
type place struct {
	Position int64     `json:"position,omitempty"`
	At       time.Time `json:"at,omitzero"`
	Consumer string    `json:"consumer,omitempty"`
	Source   string    `json:"source,omitempty"`
	ID       string    `json:"id,omitempty"`
}

func placeOf(e Event) *place {
	switch e.Kind {
	case Inbox:
		return &place{At: *cmp.Or(e.SettledAt, e.UpdatedAt), Consumer: e.Consumer, Source: e.Source, ID: e.ID}
	case Workflow:
		return &place{At: e.CreatedAt, ID: e.ID}
	default:
		return &place{Position: e.Position}
	}
}

// find takes a clean filter.
func find(tx *bounded.Tx, f Filter, w walk) ([]Event, error) {
	switch f.Kind {
	case Inbox:
		return findInbox(tx, f, w)
	case Workflow:
		return findCommands(tx, f, w)
	default:
		return findOutbox(tx, f, w)
	}
}

// requireIDs refuses an id that none of the parts of a filter has, at its route or consumer.
func requireIDs(tx *bounded.Tx, parts ...Filter) error {
	missing := parts[0].IDs
	var places []string
	for _, f := range parts {
		if len(missing) == 0 {
			return nil
		}
		found, err := find(tx, Filter{Kind: f.Kind, Route: f.Route, Consumer: f.Consumer, IDs: missing}, walk{limit: 100 * maxIDs})
		if err != nil {
			return err
		}
		missing, places = without(missing, found), append(places, "the "+string(f.Kind))
	}
	if len(missing) == 0 {
		return nil
	}
	var latest []Event
	for _, f := range parts {
		scope := Filter{Kind: f.Kind, Route: f.Route, Consumer: f.Consumer}
		if f.Kind == Outbox {
			scope.Route = "" // A quiet route's latest may be far back in the log.
		}
		var err error
		if latest, err = find(tx, scope, walk{limit: 5}); err != nil {
			return err
		} else if len(latest) > 0 {
			break
		}
	}
	f, within, exists := parts[0], strings.Join(places, " or "), "it is empty"
	if owner := f.Route + f.Consumer; owner != "" {
		within += " of " + quoted([]string{owner})
	}
	if len(latest) > 0 {
		exists = "the latest ids are " + quoted(idsOf(latest))
	}
	return errorf(ErrNotFound, "%s has no event %s; %s", within, quoted(missing), exists)
}

func idsOf(events []Event) []string {
	ids := make([]string, len(events))
	for i, e := range events {
		ids[i] = e.ID
	}
	return ids
}

func positionsOf(events []Event) []int64 {
	positions := make([]int64, len(events))
	for i, e := range events {
		positions[i] = e.Position
	}
	return positions
}

// without returns the ids that none of the events has.
func without(ids []string, events []Event) []string {
	have := distinct(idsOf(events))
	return slices.DeleteFunc(distinct(ids), func(id string) bool {
		_, found := slices.BinarySearch(have, id)
		return found
	})
}
