package ops

import (
	"context"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Lookup names an event to [Client.Show].
type Lookup struct {
	ID string
	// Kind, Route, Consumer and Source narrow the search. By default it covers
	// the outbox, the inbox and the commands.
	Kind                    Kind
	Route, Consumer, Source string
	// Content asks for the headers and the payload too.
	Content bool
}

// Detail is all that is stored about an event on one route or at one consumer.
type Detail struct {
	Event
	// EventVersion is that of its type's schema, as [Event.AggregateVersion] is its aggregate's.
	// The inbox knows it, and OccurredAt, only while it stores the whole message.
	EventVersion int        `json:"event_version,omitempty"`
	OccurredAt   *time.Time `json:"occurred_at,omitempty"`
	ContentType  string     `json:"content_type,omitempty"`
	// PayloadBytes is the size of the stored payload. The inbox keeps one only
	// while a message is parked.
	PayloadBytes int `json:"payload_bytes"`
	// Headers and Payload are set only if [Lookup.Content] is. CloudEvents
	// attributes are named and decoded as a handler gets them, such as "ce_subject".
	Headers map[string]string `json:"headers,omitempty"`
	Payload []byte            `json:"payload,omitempty"`
	// Conflicting holds, if [Lookup.Content] is set, up to ten of the payloads
	// that [Event.Conflicts] counts.
	Conflicting [][]byte `json:"conflicting_payloads,omitempty"`
	// Operations are its repairs, oldest first.
	Operations []Operation `json:"operations"`
	// Requests are those of them that wait for a relay.
	Requests []Request `json:"requests,omitempty"`
}

// Show returns each stored copy of an event: one per route, topic, consumer and command.
func (c *Client) Show(ctx context.Context, lookup Lookup) ([]Detail, error) {
	var details []Detail
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		f, err := Filter{Kind: lookup.Kind, IDs: []string{lookup.ID}, Route: lookup.Route, Consumer: lookup.Consumer, Source: lookup.Source}.clean()
		if err != nil {
			return err
		}
		kinds := []Kind{f.Kind}
		if lookup.Kind == "" && lookup.Consumer == "" && lookup.Source == "" {
			kinds = append(kinds, Workflow)
		}
		if lookup.Kind == "" && lookup.Consumer == "" && lookup.Route == "" {
			kinds = append(kinds, Inbox)
		}
		var searched []Filter
		for _, kind := range kinds {
			one := f
			if one.Kind = kind; kind == f.Kind || kind == Inbox { // A command is in the outbox too.
				searched = append(searched, one)
			}
			events, err := find(tx, one, walk{limit: maxIDs, ascending: true, copies: true})
			if err != nil {
				return err
			}
			for _, e := range events {
				detail, err := readDetail(tx, e, lookup.Content)
				if err != nil {
					return err
				}
				details = append(details, detail)
			}
		}
		if len(details) > 0 {
			return nil
		}
		if err := requireIDs(tx, searched...); err != nil {
			return err
		}
		return errorf(ErrNotFound, "the event %q is not from the source %q", lookup.ID, lookup.Source)
	})
	return details, wrap("show", err)
}

func readDetail(tx *bounded.Tx, e Event, content bool) (Detail, error) {
	d := Detail{Event: e}
	var err error
	if e.Kind == Inbox {
		err = d.readInboxContent(tx, content)
	} else {
		var body outboxdb.Content
		body, err = outboxdb.ReadContent(tx, e.Route, e.ID, content)
		d.ContentType, d.PayloadBytes, d.Headers, d.Payload = body.Type, body.Bytes, body.Headers, body.Payload
		d.EventVersion, d.OccurredAt = body.Version, body.OccurredAt
		d.nameAttributes()
	}
	if err != nil {
		return d, err
	}
	pasts, err := pastsOf(tx, []Event{e})
	if err != nil {
		return d, err
	}
	d.Operations = pasts[0].operations
	if e.Kind != Inbox {
		d.Requests, err = waitingRequests(tx, pasts[0].row.Position)
	}
	return d, err
}
