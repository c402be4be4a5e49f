package ops

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

const maxPage = 10_000

// Page says which part of a listing to return.
type Page struct {
	// Limit is the most events returned. The default is 50, and the most 10,000.
	Limit int
	// After is the [Listing.Next] of the page before.
	After string
}

// Listing is a page of events, newest first.
type Listing struct {
	Events []Event `json:"events"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
}

// List returns the events that match a filter.
func (c *Client) List(ctx context.Context, f Filter, page Page) (Listing, error) {
	listing, err := c.list(ctx, f, page)
	return listing, wrap("list", err)
}

func (c *Client) list(ctx context.Context, f Filter, page Page) (listing Listing, err error) {
	if f, err = f.clean(); err != nil {
		return listing, err
	}
	if len(f.Scopes) > 0 {
		return listing, errScopes
	}
	if page.Limit < 0 || page.Limit > maxPage {
		return listing, errorf(ErrInvalid, "the limit is %d; it must be from 1 to %d", page.Limit, maxPage)
	}
	limit := cmp.Or(page.Limit, 50)
	w := walk{limit: limit + 1}
	if page.After != "" {
		data, err := base64.RawURLEncoding.DecodeString(page.After)
		if err != nil || json.Unmarshal(data, &w.after) != nil {
			return listing, errorf(ErrInvalid, "%.80q does not name a page", page.After)
		}
	}
	err = c.db.Read(ctx, func(tx *bounded.Tx) error {
		if err := requireIDs(tx, f); err != nil {
			return err
		}
		listing.Events, err = find(tx, f, w)
		return err
	})
	if err != nil || len(listing.Events) <= limit {
		return listing, err
	}
	listing.Events = listing.Events[:limit]
	data, err := json.Marshal(placeOf(listing.Events[limit-1]))
	listing.Next = base64.RawURLEncoding.EncodeToString(data)
	return listing, err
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

// requireIDs refuses an id that the filter's route or consumer does not have.
func requireIDs(tx *bounded.Tx, f Filter) error {
	if len(f.IDs) == 0 {
		return nil
	}
	scope := Filter{Kind: f.Kind, Route: f.Route, Consumer: f.Consumer, IDs: f.IDs}
	found, err := find(tx, scope, walk{limit: 100 * maxIDs})
	if err != nil {
		return err
	}
	missing := without(f.IDs, found)
	if len(missing) == 0 {
		return nil
	}
	scope.IDs = nil
	if f.Kind == Outbox {
		scope.Route = "" // A quiet route's latest may be far back in the log.
	}
	latest, err := find(tx, scope, walk{limit: 5})
	if err != nil {
		return err
	}
	within, exists := "the "+string(f.Kind), "it is empty"
	if owner := f.Route + f.Consumer; owner != "" {
		within += " of " + quoted([]string{owner})
	}
	if len(latest) > 0 {
		exists = "the latest ids are " + quoted(idsOf(latest))
	}
	return errorf(ErrNotFound, "%s has no event %s (retention may have removed it); %s", within, quoted(missing), exists)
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
