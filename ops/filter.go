package ops

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// maxIDs keeps a selection by id within one batch.
const maxIDs = 1000

// Filter selects the events that match all of its fields that are set.
//
// IDs, AggregateID, CorrelationID and any status but a settled one are found
// through an index. The other fields narrow those, or else search the table.
type Filter struct {
	// Kind defaults to Inbox if Consumer is set, and otherwise to Outbox, or for
	// [Client.Search] to every kind.
	Kind Kind `json:"kind,omitempty"`
	// IDs holds up to 1,000 event ids. One that does not exist is [ErrNotFound].
	IDs      []string `json:"ids,omitempty"`
	Route    string   `json:"route,omitempty"`
	Consumer string   `json:"consumer,omitempty"`
	// Statuses are among [Kind.Statuses], in any letter case.
	Statuses      []string `json:"statuses,omitempty"`
	Type          string   `json:"event_type,omitempty"`
	Source        string   `json:"source,omitempty"`
	Topic         string   `json:"topic,omitempty"`
	Tenant        string   `json:"tenant_id,omitempty"`
	AggregateType string   `json:"aggregate_type,omitempty"`
	AggregateID   string   `json:"aggregate_id,omitempty"`
	CorrelationID string   `json:"correlation_id,omitempty"`
	ErrorCode     string   `json:"error_code,omitempty"`
	// Cause selects the parked events whose last error is that of one [Trouble].
	Cause string `json:"cause,omitempty"`
	// NoTenant and NoAggregateType select the outbox events that have none.
	NoTenant        bool `json:"no_tenant,omitempty"`
	NoAggregateType bool `json:"no_aggregate_type,omitempty"`
	// Scopes tells [Client.Erase] which idempotency scopes are the Tenant's, among
	// those stored without a tenant. A * stands for any text.
	Scopes []string `json:"scopes,omitempty"`
	// Since and Until bound [Event.CreatedAt]; Until itself is excluded.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// ByDelivery makes them bound when an outbox event was last sent instead, which
	// takes in those that were delayed, parked or in a backlog before Since. One that
	// may have been sent before Until counts, though its [Event.SettledAt] is later.
	ByDelivery bool `json:"by_delivery,omitempty"`
}

var errScopes = errorf(ErrInvalid, "Filter.Scopes selects no events; it belongs to Erase")

func (f Filter) texts() []string {
	return []string{f.Route, f.Consumer, f.Type, f.Source, f.Topic, f.Tenant, f.AggregateType, f.AggregateID, f.CorrelationID, f.ErrorCode, f.Cause}
}

func (f Filter) empty() bool {
	return len(f.IDs)+len(f.Statuses) == 0 && cmp.Or(f.texts()...) == "" && f.Since.IsZero() && f.Until.IsZero()
}

// Split returns a filter for each kind that [Client.Search] looks in, so that a repair can
// take what a search has shown. A command is found once, as the outbox event that it is too.
func (f Filter) Split() []Filter {
	if f.Kind != "" || f.Consumer != "" {
		return []Filter{f}
	}
	wanted := make([]string, len(f.Statuses))
	for i, status := range f.Statuses {
		wanted[i] = spellStatus(status)
	}
	var parts []Filter
	add := func(kind Kind, has []string) {
		part := f
		part.Kind, part.Statuses = kind, slices.DeleteFunc(slices.Clone(wanted), func(s string) bool { return !slices.Contains(has, s) })
		if len(part.Statuses) > 0 || len(wanted) == 0 {
			parts = append(parts, part)
		}
	}
	add(Outbox, Outbox.Statuses())
	if len(wanted) > 0 && !slices.Contains(wanted, StatusPublished) {
		add(Workflow, []string{StatusSucceeded, StatusMisrouted})
	}
	if f.reachesInbox() {
		add(Inbox, Inbox.Statuses())
	}
	if len(parts) == 0 || slices.ContainsFunc(wanted, func(s string) bool { return !slices.Contains(Statuses(), s) }) {
		return []Filter{f} // Whatever takes it says what is wrong.
	}
	return parts
}

// reachesInbox is false of a filter with a field that only the outbox can answer.
func (f Filter) reachesInbox() bool {
	return f.Route == "" && f.AggregateType == "" && !f.NoTenant && !f.NoAggregateType && !f.ByDelivery
}

func spellStatus(status string) string { return strings.ToUpper(strings.TrimSpace(status)) }

// clean checks the filter, and returns it with its kind and statuses in their one spelling.
func (f Filter) clean() (Filter, error) {
	f.Kind = Kind(strings.ToLower(strings.TrimSpace(string(f.Kind))))
	if f.Consumer != "" {
		f.Kind = cmp.Or(f.Kind, Inbox)
	}
	f.Kind = cmp.Or(f.Kind, Outbox)
	switch {
	case f.Kind != Outbox && f.Kind != Inbox && f.Kind != Workflow:
		return f, errorf(ErrInvalid, "there is no kind %q; the kinds are outbox, inbox and workflow", f.Kind)
	case f.Kind == Inbox && f.Route != "":
		return f, errorf(ErrInvalid, "the inbox has consumers, not routes")
	case f.Kind != Inbox && f.Consumer != "":
		return f, errorf(ErrInvalid, "only the inbox has consumers")
	case f.ByDelivery && (f.Kind != Outbox || f.Since.IsZero() && f.Until.IsZero()):
		return f, errorf(ErrInvalid, "selecting by delivery is for the outbox, and needs since or until")
	case f.Kind != Outbox && (f.NoTenant || f.NoAggregateType):
		return f, errorf(ErrInvalid, "only the outbox is selected by what an event lacks")
	case f.NoTenant && f.Tenant != "", f.NoAggregateType && f.AggregateType != "":
		return f, errorf(ErrInvalid, "a tenant or an aggregate type is both named and said to be absent")
	case len(f.IDs) > maxIDs:
		return f, errorf(ErrInvalid, "%d ids are given; the limit is %d", len(f.IDs), maxIDs)
	case slices.Contains(f.IDs, ""):
		return f, errorf(ErrInvalid, "an id is empty")
	case !f.Until.IsZero() && !f.Since.Before(f.Until):
		return f, errorf(ErrInvalid, "since (%s) is not before until (%s)", stamp(f.Since), stamp(f.Until))
	}
	if err := storable(slices.Concat(f.texts(), f.IDs, f.Scopes)...); err != nil {
		return f, err
	}
	statuses := make([]string, len(f.Statuses))
	for i, status := range f.Statuses {
		statuses[i] = spellStatus(status)
		if !slices.Contains(f.Kind.Statuses(), statuses[i]) {
			return f, errorf(ErrInvalid, "there is no status %q; the %s's are %s", status, f.Kind, strings.Join(f.Kind.Statuses(), ", "))
		}
	}
	f.Statuses = distinct(statuses)
	return f, nil
}

func storable(texts ...string) error {
	for _, text := range texts {
		if strings.ContainsRune(text, 0) || !utf8.ValidString(text) {
			return errorf(ErrInvalid, "%.80q holds a NUL byte or is not valid UTF-8", text)
		}
	}
	return nil
}

func distinct(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
