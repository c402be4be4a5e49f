package ops

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

const maxPage = 10_000

// Page says which part of a listing to return.
type Page struct {
	// Limit is the most events returned. The default is 50, and the most 10,000.
	Limit int
	// After is the [Listing.Next] or [Listing.Previous] of another page.
	After string
	// Quick keeps a [Client.Search] that has no Until, and that no index serves, to the
	// next 20,000 events of the outbox and the latest 20,000 of the inbox.
	Quick bool
}

// Listing is a page of events, newest first.
type Listing struct {
	Events []Event `json:"events"`
	// Next names the page of older events, and Previous that of newer ones, if there is one.
	Next     string `json:"next,omitempty"`
	Previous string `json:"previous,omitempty"`
}

// bookmark is what [Page.After] encodes.
type bookmark struct {
	// After is where each kind goes on from. A kind without a place starts from its end.
	After map[Kind]*place `json:"after,omitempty"`
	Newer bool            `json:"newer,omitempty"`
	// Top is the position of the outbox's newest match, which may take long to find.
	Top int64 `json:"top,omitempty"`
}

func (b bookmark) String() string {
	data, _ := json.Marshal(b) //nolint:errchkjson // Its times come from the database.
	return base64.RawURLEncoding.EncodeToString(data)
}

// pager reads one page of the events of some filters, each of another kind.
type pager struct {
	parts []Filter
	limit int
	at    bookmark
	// fetched is how many events of each kind were read: one more than a page, or all that are left.
	fetched map[Kind]int
}

func newPager(parts []Filter, page Page) (p *pager, err error) {
	p = &pager{parts: parts, limit: cmp.Or(page.Limit, 50), fetched: map[Kind]int{}}
	for i := range parts {
		if parts[i], err = parts[i].clean(); err != nil {
			return nil, err
		} else if len(parts[i].Scopes) > 0 {
			return nil, errScopes
		}
	}
	if page.Limit < 0 || page.Limit > maxPage {
		return nil, errorf(ErrInvalid, "the limit is %d; it must be from 1 to %d", page.Limit, maxPage)
	}
	if page.After != "" {
		data, err := base64.RawURLEncoding.DecodeString(page.After)
		if err != nil || json.Unmarshal(data, &p.at) != nil || p.first() {
			return nil, errorf(ErrInvalid, "%.80q does not name a page", page.After)
		}
	}
	return p, nil
}

func (p *pager) first() bool { return len(p.at.After) == 0 }

// read merges the kinds by time, and keeps each in its own order.
func (p *pager) read(tx *bounded.Tx, step walk) (Listing, error) {
	if err := requireIDs(tx, p.parts...); err != nil {
		return Listing{}, err
	}
	var queues [][]Event
	behind := map[Kind]*place{}
	for _, f := range p.parts {
		step.after, step.ascending, step.limit = p.at.After[f.Kind], p.at.Newer, p.limit+1
		events, err := find(tx, f, step)
		if err != nil {
			return Listing{}, err
		}
		if p.fetched[f.Kind] = len(events); len(events) > 0 {
			queues, behind[f.Kind] = append(queues, events), placeOf(events[0])
			p.at.Top = max(p.at.Top, events[0].Position)
		}
	}
	ahead := bookmark{After: map[Kind]*place{}, Newer: p.at.Newer, Top: p.at.Top}
	maps.Copy(ahead.After, p.at.After)
	listing := Listing{Events: []Event{}}
	for len(queues) > 0 && len(listing.Events) < p.limit {
		slices.SortStableFunc(queues, func(a, b []Event) int {
			if p.at.Newer {
				a, b = b, a
			}
			return listedAt(b[0]).Compare(listedAt(a[0]))
		})
		e := queues[0][0]
		listing.Events, ahead.After[e.Kind] = append(listing.Events, e), placeOf(e)
		if queues[0] = queues[0][1:]; len(queues[0]) == 0 {
			queues = queues[1:]
		}
	}
	switch {
	case len(queues) > 0:
		listing.Next = ahead.String()
	case p.at.Newer: // The first page takes in these, and is full.
		p.at = bookmark{}
		return p.read(tx, step)
	case len(listing.Events) == 0: // They have moved on since the page was named.
		behind = p.at.After
	}
	if !p.first() {
		listing.Previous = bookmark{After: behind, Newer: !p.at.Newer, Top: p.at.Top}.String()
	}
	if p.at.Newer {
		slices.Reverse(listing.Events)
		listing.Next, listing.Previous = listing.Previous, listing.Next
	}
	return listing, nil
}

func listedAt(e Event) time.Time { return cmp.Or(placeOf(e).At, e.CreatedAt) }
