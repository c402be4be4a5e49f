package ops

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// maxTraced bounds the events of each kind that a trace takes from one search.
const maxTraced = 500

// commandType is the aggregate type of the rows that commands travel as.
const commandType = "WORKFLOW"

// StatusForgotten is, in a [Timeline] alone, the status of a message after [Client.Forget].
const StatusForgotten = "FORGOTTEN"

// Timeline is what happened to some events and to all that they caused.
type Timeline struct {
	// Steps are in the order of their times, each by its own database's clock.
	Steps []Step `json:"steps"`
	// Truncated means that there are more events than a trace shows. It keeps
	// the undelivered ones and the latest.
	Truncated bool `json:"truncated"`
	// Tenants, in order, is set if the events that match are of several, which are then
	// likely to be unrelated: choose one in the query. An empty name stands for no tenant.
	Tenants []string `json:"tenants,omitempty"`
	// Unread names the databases that failed. The timeline is that of the others, and comes with their errors.
	Unread []string `json:"unread,omitempty"`
	// Near comes with [ErrNotFound], and has queries that differ a little and do match.
	Near []TraceQuery `json:"-"`
}

// Trace follows events through any number of databases: from enqueue through
// attempts and delivery to each consumer, the events that they caused and the
// processes that they started. If nothing matches, it returns [ErrNotFound].
// Of databases with one name, the second is called "name (2)".
func Trace(ctx context.Context, query TraceQuery, databases ...*Client) (Timeline, error) {
	t := tracer{databases: newTraced(databases)}
	timeline, err := t.trace(ctx, query)
	if unread, failure := t.databases.failures(); failure != nil {
		// What was not found may be in one of them.
		timeline.Unread, err = unread, failure
	}
	return timeline, wrap("trace", err)
}

type traceKey struct {
	database          int
	kind              Kind
	owner, source, id string
}

type tracer struct {
	databases traced
	found     map[traceKey]Event
	truncated bool
	// tenants are those of an aggregate that has too many events to find them all.
	tenants []string
}

func (t *tracer) trace(ctx context.Context, q TraceQuery) (Timeline, error) {
	readings, err := q.readings()
	if err != nil {
		return Timeline{}, err
	} else if len(t.databases) == 0 {
		return Timeline{}, errorf(ErrInvalid, "give a database")
	}
	for _, filters := range readings {
		if t.found = t.search(ctx, t.matching(filters...)); len(t.found) == 0 {
			continue
		}
		tenants := t.choice(filters[0])
		t.follow(ctx)
		timeline := t.timeline(ctx)
		timeline.Tenants = tenants
		return timeline, nil
	}
	return t.nothing(ctx, q)
}

// choice returns the tenants of the events that a trace starts from, if they are several.
func (t *tracer) choice(f Filter) []string {
	tenants, owned := t.tenants, map[string]bool{}
	for _, e := range t.found {
		// A command's tenant is the engine's.
		if e.Tenant != "" && e.Kind != Workflow {
			tenants, owned[e.ID] = append(tenants, e.Tenant), true
		}
	}
	for _, e := range t.found {
		// A route may leave the tenant out of its copy, and a correlated event need have none.
		if e.Tenant == "" && !owned[e.ID] && f.AggregateID != "" && e.AggregateType != commandType {
			tenants = append(tenants, "")
		}
	}
	if tenants = distinct(tenants); len(tenants) < 2 {
		return nil
	}
	return tenants
}

// nothing offers the near matches of a query that has found no event. Failing that, it says
// how far retention has got, if it has deleted any.
func (t *tracer) nothing(ctx context.Context, q TraceQuery) (timeline Timeline, _ error) {
	var deleted time.Time
	t.databases.each(func(_ int, c *Client) error {
		near, err := c.Near(ctx, q.filter())
		if err != nil {
			return err
		}
		for _, f := range near {
			if other := traceQueryOf(f); other.String() != "" && !slices.Contains(timeline.Near, other) {
				timeline.Near = append(timeline.Near, other)
			}
		}
		return c.db.Read(ctx, func(tx *bounded.Tx) error {
			until, err := outboxdb.DeletedUntil(tx)
			if until.After(deleted) {
				deleted = until
			}
			return err
		})
	})
	var f facts
	f.add(q.Tenant == "", "no event matches %.300q", q)
	f.add(q.Tenant != "", "no event of tenant %.300q matches %.300q", q.Tenant, q)
	f.add(timeline.Near == nil && !deleted.IsZero(), "events that were sent before %s may have passed their retention", stamp(deleted))
	return timeline, errorf(ErrNotFound, "%s", f)
}

// search returns the events that a function finds in each database. A row is taken once,
// even if its database was given twice, or beside its standby.
func (t *tracer) search(ctx context.Context, fn func(*bounded.Tx) ([]Event, error)) map[traceKey]Event {
	found := map[traceKey]Event{}
	t.databases.each(func(i int, c *Client) error {
		return c.db.Read(ctx, func(tx *bounded.Tx) error {
			events, err := fn(tx)
			for _, e := range events {
				key := traceKey{0, e.Kind, e.Owner(), e.Source, e.ID}
				for key.database < i && !found[key].CreatedAt.Equal(e.CreatedAt) {
					key.database++
				}
				if key.database == i {
					found[key] = e
				}
			}
			return err
		})
	})
	return found
}

// matching finds the latest events of each filter and, if those are not all,
// the oldest undelivered ones, which are what holds up the rest.
func (t *tracer) matching(filters ...Filter) func(*bounded.Tx) ([]Event, error) {
	return func(tx *bounded.Tx) (all []Event, err error) {
		for _, f := range filters {
			events, err := find(tx, f, walk{limit: maxTraced + 1, copies: true})
			if err != nil {
				return nil, err
			}
			if len(events) > maxTraced {
				t.truncated, f.Statuses = true, stuckStatuses
				stuck, err := find(tx, f, walk{limit: maxTraced / 10, ascending: true})
				if err != nil {
					return nil, err
				}
				events = append(events[:maxTraced], stuck...)
				if f.Kind == Outbox && f.AggregateID != "" && f.Tenant == "" && !f.NoTenant {
					tenants, err := outboxdb.TenantsOf(tx, f.AggregateType, f.AggregateID)
					if t.tenants = append(t.tenants, tenants...); err != nil {
						return nil, err
					}
				}
			}
			if f.NoTenant {
				events = slices.DeleteFunc(events, func(e Event) bool { return e.Tenant != "" })
			}
			all = append(all, events...)
		}
		return all, nil
	}
}

// follow adds what the found events caused, and their copies at consumers and
// as commands. Causation has no index, but an event shares its cause's
// correlation id, which is the cause's own id if that had none.
func (t *tracer) follow(ctx context.Context) {
	ids, chains := map[string]bool{}, map[string]bool{}
	sources := map[string][]string{}
	for _, e := range t.found {
		ids[e.ID], chains[cmp.Or(e.CorrelationID, e.ID)] = true, true
	}
	related := t.search(ctx, func(tx *bounded.Tx) ([]Event, error) {
		caused, err := outboxdb.Effects(tx, slices.Collect(maps.Keys(chains)), slices.Collect(maps.Keys(ids)), 10*maxTraced)
		if err != nil || len(caused) == 0 {
			return nil, err
		}
		t.truncated = t.truncated || len(caused) == 10*maxTraced
		return findOutbox(tx, Filter{IDs: caused}, walk{limit: 100 * maxTraced})
	})
	effects := map[string][]traceKey{}
	for key, e := range related {
		effects[e.CausationID] = append(effects[e.CausationID], key)
	}
	for queue := slices.Collect(maps.Keys(ids)); len(queue) > 0; queue = queue[1:] {
		for _, key := range effects[queue[0]] {
			if t.found[key] = related[key]; !ids[key.id] {
				ids[key.id], queue = true, append(queue, key.id)
			}
		}
	}

	var sent []Event
	for _, e := range t.found {
		if e.Kind == Outbox {
			sent, sources[e.ID] = append(sent, e), append(sources[e.ID], e.Source)
		}
	}
	copies := t.search(ctx, func(tx *bounded.Tx) ([]Event, error) {
		f, step := Filter{IDs: slices.Collect(maps.Keys(ids))}, walk{limit: 100 * maxTraced}
		received, err := findInbox(tx, f, step)
		if err != nil {
			return nil, err
		}
		forgotten, err := findForgotten(tx, sent)
		if err != nil {
			return nil, err
		}
		commands, err := findCommands(tx, f, step)
		return slices.Concat(received, forgotten, commands), err
	})
	for key, e := range copies {
		// Another source may use the same id for another event.
		if known := sources[e.ID]; e.Kind == Workflow || known == nil || slices.Contains(known, e.Source) {
			t.found[key] = e
		}
	}
}

func (t *tracer) timeline(ctx context.Context) Timeline {
	timeline := Timeline{Truncated: t.truncated}
	t.databases.each(func(i int, c *Client) error {
		var events []Event
		for key, e := range t.found {
			if key.database == i {
				events = append(events, e)
			}
		}
		return c.db.Read(ctx, func(tx *bounded.Tx) error {
			steps, err := stepsOf(tx, events)
			for _, step := range steps {
				step.Database = t.databases[i].name
				timeline.Steps = append(timeline.Steps, step)
			}
			return err
		})
	})
	slices.SortStableFunc(timeline.Steps, func(a, b Step) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Event.Position, b.Event.Position), cmp.Compare(a.Event.Owner(), b.Event.Owner()))
	})
	return timeline
}
