package ops

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

const mostNear, mostGuesses = 3, 24

// Near returns up to three filters that match events and differ a little from one that
// matches none: in letter case, spaces or escapes, by an aggregate given as TYPE/id, by part of an
// error or a type, or by a value in the wrong field. It may miss old, delivered events.
func (c *Client) Near(ctx context.Context, f Filter) ([]Filter, error) {
	var near []Filter
	typed := guess{Filter: f}
	if len(f.IDs) == 1 {
		typed.id, typed.IDs = f.IDs[0], nil
	}
	if !slices.ContainsFunc(nearFields, func(field nearField) bool { return *field.of(&typed) != "" }) {
		return nil, nil
	}
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		seen, err := readSample(tx)
		if err != nil {
			return err
		}
		tried := []guess{typed}
		for _, base := range typed.readings() {
			for _, g := range seen.respell(base) {
				if len(near) == mostNear || len(tried) > mostGuesses || slices.ContainsFunc(tried, g.same) {
					continue
				}
				tried = append(tried, g)
				if found, err := exists(tx, g.filter()); err != nil {
					return err
				} else if !found {
					continue
				}
				match, err := withMessages(tx, f, g.filter())
				if err != nil {
					return err
				}
				near = append(near, match)
			}
			if len(near) > 0 {
				break
			}
		}
		return nil
	})
	return near, wrap("near", err)
}

// withMessages takes the type that a near match has split off an aggregate away again,
// if it would hide that aggregate's messages in the inbox.
func withMessages(tx *bounded.Tx, typed, near Filter) (Filter, error) {
	untyped := near
	if untyped.AggregateType = typed.AggregateType; near.AggregateType == "" || !untyped.reachesInbox() || near.Kind != "" {
		return near, nil
	}
	found, err := exists(tx, untyped.in(Inbox))
	if found {
		return untyped, err
	}
	return near, err
}

// guess is a filter whose only id, if it has one, is a text like its other fields.
type guess struct {
	Filter
	id string
	// moved is the field that was given another's value.
	moved *nearField
}

func (g guess) filter() Filter {
	if g.id != "" {
		g.IDs = []string{g.id}
	}
	return g.Filter
}

func (g guess) same(other guess) bool {
	return g.id == other.id && slices.Equal(g.texts(), other.texts())
}

// nearField is a text that people type, in a filter and in an event.
type nearField struct {
	of func(*guess) *string
	in func(Event) string
	// indexed ones are cheap to try, and partial ones are also found by a part. Of the
	// others, only numerous ones have values that the sample is likely to lack.
	indexed, partial, numerous bool
}

// nearFields begins with those that take each other's values by mistake.
var nearFields = []nearField{
	{of: func(g *guess) *string { return &g.id }, in: func(e Event) string { return e.ID }, indexed: true},
	{of: func(g *guess) *string { return &g.AggregateID }, in: func(e Event) string { return e.AggregateID }, indexed: true},
	{of: func(g *guess) *string { return &g.CorrelationID }, in: func(e Event) string { return e.CorrelationID }, indexed: true},
	{of: func(g *guess) *string { return &g.Tenant }, in: func(e Event) string { return e.Tenant }, numerous: true},
	{of: func(g *guess) *string { return &g.ErrorCode }, in: func(e Event) string { return e.ErrorCode }, partial: true},
	{of: func(g *guess) *string { return &g.Type }, in: func(e Event) string { return e.Type }, partial: true},
	{of: func(g *guess) *string { return &g.AggregateType }, in: func(e Event) string { return e.AggregateType }},
	{of: func(g *guess) *string { return &g.Topic }, in: func(e Event) string { return e.Topic }},
	{of: func(g *guess) *string { return &g.Source }, in: func(e Event) string { return e.Source }},
	{of: func(g *guess) *string { return &g.Route }, in: func(e Event) string { return e.Route }},
	{of: func(g *guess) *string { return &g.Consumer }, in: func(e Event) string { return e.Consumer }},
}

const mixedUpFields = 6

// printedAggregate is one as reports print it, perhaps with its version.
var printedAggregate = regexp.MustCompile(`(?s)^([^/]+)/(.+?)(?: +v\d+)?$`)

// readings returns the guess, and then what it would be with a value in another field.
func (g guess) readings() []guess {
	var list []guess
	add := func(reading guess) {
		list = append(list, reading)
		if parts := printedAggregate.FindStringSubmatch(text.Trim(reading.AggregateID)); parts != nil {
			if reading.AggregateID = parts[2]; reading.AggregateType == "" {
				typed := reading
				typed.AggregateType = parts[1]
				list = append(list, typed)
			}
			list = append(list, reading) // Messages and commands have no aggregate type.
		}
	}
	add(g)
	if stored := g.unescaped(); !stored.same(g) {
		g = stored
		add(g)
	}
	for _, from := range nearFields[:mixedUpFields] {
		for i, to := range nearFields[:mixedUpFields] {
			if moved := g; *from.of(&g) != "" && *to.of(&g) == "" && (from.indexed || !to.indexed) {
				*to.of(&moved), *from.of(&moved), moved.moved = *from.of(&g), "", &nearFields[i]
				add(moved)
			}
		}
	}
	return list
}

// unescaped reads the escapes that reports print for invisible characters.
func (g guess) unescaped() guess {
	for _, field := range nearFields {
		if value, err := strconv.Unquote(`"` + strings.ReplaceAll(*field.of(&g), `"`, `\"`) + `"`); err == nil {
			*field.of(&g) = value
		}
	}
	return g
}

// sample is the latest events and the latest failed ones. Some have only an error code.
type sample []Event

func readSample(tx *bounded.Tx) (seen sample, err error) {
	for _, f := range slices.Concat(Filter{}.Split(), Filter{Statuses: []string{StatusFailed, StatusDead}}.Split()) {
		events, err := find(tx, f, walk{limit: 100})
		if err != nil {
			return nil, err
		}
		seen = append(seen, events...)
	}
	for _, read := range []func(*bounded.Tx) ([]string, error){outboxdb.ErrorCodes, inboxdb.ErrorCodes} {
		codes, err := read(tx)
		if err != nil {
			return nil, err
		}
		for _, code := range codes {
			seen = append(seen, Event{ErrorCode: code})
		}
	}
	return seen, nil
}

// respell returns the guess with each spelling of each of its texts.
func (s sample) respell(g guess) []guess {
	guesses := []guess{g}
	for i, field := range nearFields {
		value := *field.of(&g)
		if value == "" {
			continue
		}
		spellings := s.spellings(field, value)
		if trimmed := text.Trim(value); len(spellings) == 0 && trimmed != "" && (field.indexed || g.moved != &nearFields[i]) {
			spellings = []string{value, trimmed}
			if field.indexed || field.numerous {
				spellings = append(spellings, strings.ToLower(trimmed), strings.ToUpper(trimmed))
			}
			spellings = distinct(spellings)
		}
		var longer []guess
		for _, next := range guesses[:min(len(guesses), mostGuesses)] {
			for _, spelling := range spellings {
				*field.of(&next) = spelling
				longer = append(longer, next)
			}
		}
		guesses = longer
	}
	return guesses
}

// spellings returns the sample's values of a field that are nearest to a typed one.
func (s sample) spellings(field nearField, typed string) []string {
	word := strings.ToLower(text.Trim(typed))
	holds := func(whole string) bool {
		return field.partial && word != "" && strings.Contains(strings.ToLower(whole), word)
	}
	for _, like := range []func(Event) bool{
		func(e Event) bool { return field.in(e) == typed },
		func(e Event) bool { return strings.EqualFold(field.in(e), word) },
		func(e Event) bool { return holds(field.in(e)) },
		func(e Event) bool { return field.in(e) == e.ErrorCode && holds(e.ErrorMessage) },
	} {
		var values []string
		for _, e := range s {
			if field.in(e) != "" && like(e) {
				values = append(values, field.in(e))
			}
		}
		if len(values) > 0 {
			return distinct(values)
		}
	}
	return nil
}

// exists reports whether a filter matches a recent event or a stuck one, or any that an
// index finds. A filter that a search would refuse matches none.
func exists(tx *bounded.Tx, f Filter) (bool, error) {
	c, err := outboxdb.ReadCursors(tx)
	if err != nil {
		return false, err
	}
	parts := f.Split()
	if len(f.Statuses) == 0 && len(f.IDs) == 0 && f.AggregateID+f.CorrelationID == "" {
		f.Statuses = []string{StatusFailed, StatusDead}
		parts = append(parts, f.Split()...)
	}
	for _, part := range parts {
		var events []Event
		step := walk{limit: 1, asCounted: true, floor: c.Head - mostScanned}
		if part, err = part.clean(); err == nil && part.Kind == Inbox {
			step.horizon, err = inboxdb.Horizon(tx, part.forInbox(step), mostScanned/10)
		}
		if err == nil && part.Kind == Outbox && part.Tenant != "" {
			// A tenant's stuck events have a stored count, but no index.
			if n, counted, err := outboxdb.CountUndelivered(tx, c, part.forOutbox(step)); counted {
				if err != nil || n > 0 {
					return n > 0, err
				}
				continue
			}
		}
		if err == nil {
			events, err = find(tx, part, step)
		}
		if err != nil && !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrNotFound) || len(events) > 0 {
			return len(events) > 0, err
		}
	}
	return false, nil
}
