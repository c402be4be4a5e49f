// Package opstest stages trouble for tests of reports, repairs and retention.
package opstest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// Audit is a valid one.
var Audit = ops.Audit{Actor: "tester", Reason: "a test"}

// Yes confirms any change.
func Yes(ops.Result) bool { return true }

// ErrRefused is a permanent failure with the code "refused".
var ErrRefused = &core.Failure{Kind: core.KindPermanent, Code: "refused", Err: errors.New("it was refused")}

// ErrFlaky is a retryable failure with the code "flaky".
var ErrFlaky = &core.Failure{Kind: core.KindRetryable, Code: "flaky", Err: errors.New("it may pass")}

// Rig is a migrated database, a client of it, and a destination that fails on demand.
type Rig struct {
	*outboxtest.Outbox
	Inbox  *inboxtest.DB
	Client *ops.Client

	t      *testing.T
	mu     sync.Mutex
	faults map[string]error
	sent   []string
}

// New returns a Rig on a new database.
func New(t *testing.T) *Rig {
	t.Helper()
	return on(t, inboxtest.New(t))
}

// At returns a Rig on the given database.
func At(t *testing.T, url string) *Rig {
	t.Helper()
	return on(t, inboxtest.At(t, url))
}

func on(t *testing.T, db *inboxtest.DB) *Rig {
	t.Helper()
	return &Rig{Outbox: outboxtest.On(t, db.URL), Inbox: db, Client: Client(t, db.URL, ops.Config{}), t: t, faults: map[string]error{}}
}

// Client returns a client for the rest of the test.
func Client(t *testing.T, url string, cfg ops.Config) *ops.Client {
	t.Helper()
	c, err := ops.New(url, cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// Fail makes the destination and the handler answer these ids with err; nil mends them.
func (r *Rig) Fail(err error, ids ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		r.faults[id] = err
	}
}

// Publish implements [core.Transport].
func (r *Rig) Publish(_ context.Context, batch []*core.Message) []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		if outcomes[i] = r.faults[m.ID]; outcomes[i] == nil {
			r.sent = append(r.sent, m.ID)
		}
	}
	return outcomes
}

// Sent returns the ids that the destination has accepted, in order.
func (r *Rig) Sent() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sent)
}

// Routes returns routes to the rig that do not retry within a test's lifetime.
func (r *Rig) Routes(names ...string) []core.Route {
	routes := make([]core.Route, len(names))
	for i, name := range names {
		routes[i] = core.Route{Name: name, Transport: r, Retry: core.RetryPolicy{Backoff: []time.Duration{time.Hour}}}
	}
	return routes
}

// Serve runs a relay, without retention, for the named routes.
func (r *Rig) Serve(names ...string) (stop func()) {
	r.t.Helper()
	return r.StartRelay(core.RelayConfig{Routes: r.Routes(names...), Retention: core.Retention{Disabled: true}})
}

// Event returns an event of the tenant "acme" whose aggregate is its id's first letter.
func Event(id string) core.Event {
	return core.Event{ID: id, Type: "Changed", Tenant: "acme", AggregateType: "QUOTE", AggregateID: id[:1], Payload: []byte("payload of " + id)}
}

// Put enqueues an [Event] for each id.
func (r *Rig) Put(route string, ids ...string) {
	r.t.Helper()
	events := make([]core.Event, len(ids))
	for i, id := range ids {
		events[i] = Event(id)
	}
	r.Enqueue(r.Routes(route), events...)
}

// PutMany enqueues n events of the aggregate "bulk" and the tenant "many", with
// no order and with ids from prefix1 on.
func (r *Rig) PutMany(route, prefix string, n int) {
	r.t.Helper()
	r.Inbox.Exec(`SELECT count(postern.enqueue($1, $1, 'Changed', 'x', id => $2 || g, tenant_id => 'many', aggregate_id => 'bulk',
		partition_key => '')) FROM generate_series(1, $3::integer) g`, route, prefix, n)
}

// Block serves a route with a line of n events of one key: a DEAD "a0", and the
// others HELD behind it.
func (r *Rig) Block(route string, n int) {
	r.t.Helper()
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint("a", i)
	}
	r.Fail(ErrRefused, "a0")
	r.Put(route, ids...)
	r.Serve(route)
	r.WaitCounts(route, ops.Counts{Dead: 1, Held: int64(n - 1)})
}

// WaitCounts waits until a route has these undelivered events, and no request.
func (r *Rig) WaitCounts(route string, want ops.Counts) {
	r.t.Helper()
	testenv.Eventually(r.t, "the counts of "+route, func() bool {
		status, err := r.Client.Status(r.t.Context())
		require.NoError(r.t, err)
		return slices.ContainsFunc(status.Routes, func(got ops.Route) bool {
			got.OldestPending, got.OldestParked = 0, 0
			return got.Name == route && got.Counts == want && got.Requests == 0
		})
	})
}

// Consume runs a consumer whose handler fails as the rig says, and else records
// the event's payload as an effect.
func (r *Rig) Consume(cfg inbox.Config) (c *inbox.Consumer, stop func()) {
	r.t.Helper()
	c, stop = r.Inbox.Start(cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		r.mu.Lock()
		fault := r.faults[e.ID]
		r.mu.Unlock()
		if fault != nil {
			return fault
		}
		return inboxtest.Apply(ctx, tx, e)
	})
	r.Inbox.WaitCount(1, "postern.inbox_consumer WHERE consumer = $1", c.Name())
	return c, stop
}

// Receive hands a consumer a message for each id, keyed by the id's first letter.
func (r *Rig) Receive(c *inbox.Consumer, ids ...string) {
	r.t.Helper()
	for _, id := range ids {
		r.Handle(c, inboxtest.Message(id, id[:1], "aggregateid", id[:1], "tenantid", "acme"))
	}
}

// Handle hands a consumer a message.
func (r *Rig) Handle(c *inbox.Consumer, m inbox.Message) {
	r.t.Helper()
	_, err := c.Handle(r.t.Context(), m)
	require.NoError(r.t, err)
}

// Command stores a workflow command, as package workflow does.
func (r *Rig) Command(route, id, businessKey, cause string) {
	r.t.Helper()
	r.Inbox.Exec(`
		WITH record AS (
			INSERT INTO postern.workflow_record (id, route, command_type, business_key, name, dedup_key, source_event_id)
			VALUES ($2, $1, 'START_PROCESS', $3, 'fulfil', $2, nullif($4::text, '')))
		SELECT postern.enqueue($1, $1, 'START_PROCESS', '{}', id => $2, aggregate_type => 'WORKFLOW', aggregate_id => $3, causation_id => $4)`,
		route, id, businessKey, cause)
}

// Complete records that a command has started a process.
func (r *Rig) Complete(id, instance string) {
	r.t.Helper()
	r.Inbox.Exec(`UPDATE postern.workflow_record SET completed_at = now(), process_instance_id = $2 WHERE id = $1`, id, instance)
}
