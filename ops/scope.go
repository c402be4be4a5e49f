package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxNamed is how many of its events an operation's record names.
const maxNamed = 20

// Scope is what an operation applied to, and how far it got.
type Scope struct {
	Filter Filter  `json:"filter"`
	Rate   float64 `json:"rate,omitempty"`
	Anew   bool    `json:"anew,omitempty"`
	// Lane is the one that was paused or resumed.
	Lane string `json:"lane,omitempty"`
	// To is the new name of a renamed route or consumer, or the route that a backfill fills.
	To string `json:"to,omitempty"`
	// ToTopic is the topic of a backfill's copies, unless they keep their own.
	ToTopic string `json:"to_topic,omitempty"`
	// Operation is the one that was abandoned.
	Operation int64 `json:"operation,omitempty"`
	Matched   int64 `json:"matched"`
	Changed   int64 `json:"changed"`
	// Events are the first 20 that a repair reached. Each event's trace has all of its own repairs.
	Events []EventRef `json:"events,omitempty"`
	// Unfinished means that it is running, or was interrupted: see [Client.Continue].
	Unfinished bool `json:"unfinished,omitempty"`
	// Abandoned means that [Client.Abandon] ended it.
	Abandoned bool `json:"abandoned,omitempty"`
}

// EventRef names an event as it was stored at the time.
type EventRef struct {
	ID string `json:"id"`
	// Route is set for the outbox and for commands, Consumer and Source for the inbox.
	Route    string `json:"route,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	Source   string `json:"source,omitempty"`
}

// name adds a batch's events to those that the record names.
func (s *Scope) name(batch []Event) {
	for _, e := range batch[:min(len(batch), maxNamed-len(s.Events))] {
		ref := EventRef{ID: e.ID, Route: e.Route, Consumer: e.Consumer}
		if e.Kind == Inbox {
			ref.Source = e.Source
		}
		s.Events = append(s.Events, ref)
	}
}

// Phrase is a part of a sentence: Postern's words, and then a value, if there is one.
type Phrase struct {
	Words string
	// Field says what Value is, such as "id", "route", "consumer" or "operation".
	Field, Value string
}

// Subject says in words what the operation applied to, such as "dead events of route
// quotes, tenant acme". Join the phrases as they are.
func (op Operation) Subject() (phrases []Phrase) {
	s, f := op.Scope, op.Scope.Filter
	joint := ""
	add := func(words, field, value string) {
		if value != "" {
			phrases, joint = append(phrases, Phrase{joint + words + " ", field, value}), ", "
		}
	}
	say := func(when bool, words string) {
		if when {
			phrases, joint = append(phrases, Phrase{Words: joint + words}), ", "
		}
	}
	if repairs[op.Action] != nil && op.Action != erase.name || op.Action == backfillAction {
		noun := cmp.Or(map[Kind]string{Inbox: "message", Workflow: "command"}[f.Kind], "event")
		noun = strings.TrimSpace(strings.ToLower(strings.Join(f.Statuses, " or ")) + " " + noun)
		if len(f.IDs) == 1 {
			add(noun, "id", f.IDs[0])
		} else {
			say(len(f.IDs) == 0, noun+"s")
			say(len(f.IDs) > 0, fmt.Sprintf("%d %ss by id", len(f.IDs), noun))
		}
		if f.Route+f.Consumer != "" {
			joint = " of "
		}
	}
	add("route", "route", f.Route)
	add("consumer", "consumer", f.Consumer)
	if s.To != "" {
		joint = " "
		add("to", cmp.Or(map[bool]string{true: "consumer"}[f.Consumer != ""], "route"), s.To)
	}
	add("as topic", "topic", s.ToTopic)
	if s.Operation != 0 {
		add("operation", "operation", fmt.Sprint(s.Operation))
	}
	aggregate := f.AggregateID
	if f.AggregateType != "" && aggregate != "" {
		aggregate, f.AggregateType = f.AggregateType+"/"+aggregate, ""
	}
	for _, field := range [][2]string{
		{"lane", s.Lane}, {"tenant", f.Tenant}, {"aggregate", aggregate}, {"aggregate type", f.AggregateType},
		{"correlation id", f.CorrelationID}, {"type", f.Type}, {"source", f.Source}, {"topic", f.Topic},
		{"error code", f.ErrorCode}, {"scopes", strings.Join(slices.Sorted(slices.Values(f.Scopes)), " and ")},
	} {
		add(field[0], field[0], field[1])
	}
	say(f.Cause != "", "with one cause")
	say(f.NoTenant, "with no tenant")
	say(f.NoAggregateType, "with no aggregate type")
	say(!f.Since.IsZero() || !f.Until.IsZero(), f.span())
	say(s.Rate != 0, fmt.Sprintf("at %g a second", s.Rate))
	say(s.Anew, "with follow-ups anew")
	return phrases
}

// span words the filter's times.
func (f Filter) span() string {
	words := cmp.Or(map[Kind]string{Inbox: "received", Workflow: "submitted"}[f.Kind], "enqueued")
	if f.ByDelivery {
		words = "sent"
	}
	if !f.Since.IsZero() {
		words += " from " + f.Since.UTC().Format(time.DateTime)
	}
	if !f.Until.IsZero() {
		words += " until " + f.Until.UTC().Format(time.DateTime)
	}
	return words + " UTC"
}
