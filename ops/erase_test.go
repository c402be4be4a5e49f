package ops_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/workflow"
)

// tablesWith returns the tables of the schema that hold a marker, as text or as bytes.
func tablesWith(r *opstest.Rig, marker string) (tables []string) {
	for _, table := range r.Inbox.Strings(`SELECT tablename::text FROM pg_tables WHERE schemaname = 'postern' ORDER BY 1`) {
		if r.Inbox.Count("postern."+table+" t WHERE strpos(t::text, $1) > 0 OR strpos(t::text, encode(convert_to($1, 'UTF8'), 'hex')) > 0", marker) > 0 {
			tables = append(tables, table)
		}
	}
	return tables
}

// respond stores an idempotent response as a guarded handler does. An empty
// tenant leaves the record as format 1 wrote it.
func respond(t *testing.T, r *opstest.Rig, tenant, scope, response string) {
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	once, err := idempotency.Middleware(store, r.Pool.Begin, idempotency.HTTPConfig{
		Scope: func(*http.Request) string { return scope }, Tenant: func(*http.Request) string { return tenant },
	})
	require.NoError(t, err)
	request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil), httptest.NewRecorder()
	request.Header.Set("Idempotency-Key", "1")
	once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", response)
		_, _ = w.Write([]byte(response))
	})).ServeHTTP(answer, request)
	require.Equal(t, http.StatusOK, answer.Code)
}

// plantInInbox leaves the marker in a discarded message, a conflict and their errors.
func plantInInbox(t *testing.T, r *opstest.Rig, c *inbox.Consumer, id, marker string, attributes ...string) {
	message := func(id, body string, attributes ...string) inbox.Message {
		m := inboxtest.Message(id, id, append(attributes, "note", marker)...)
		m.Body = []byte(body)
		return m
	}
	r.Fail(core.Permanent(errors.New(marker)), id)
	r.Handle(c, message(id, marker, attributes...))
	r.Handle(c, message(id, marker+" again"))
	changes(t, 1, r.Client.Discard, byID(ops.Inbox, id))
}

func TestErasureLeavesItsSubjectInNoTable(t *testing.T) {
	t.Parallel()
	const marker, bystander = "CARD4111", "CARD5500"
	for name, filter := range map[string]ops.Filter{"tenant": {Tenant: "acme"}, "aggregate": {Tenant: "acme", AggregateID: "17"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			routes := r.Routes("q", "partner")
			routes[1].Reshape = func(m *core.Message) error {
				m.Tenant, m.AggregateType, m.AggregateID = "", "", ""
				return nil
			}
			commands, err := workflow.NewWriter(workflow.WriterConfig{Source: "test", Route: "flow"})
			require.NoError(t, err)
			c, _ := r.Consume(inbox.Config{})
			stop := r.Serve("q", "partner", "flow")
			for tenant, secret := range map[string]string{"acme": marker, "globex": bystander} {
				r.Fail(core.Permanent(errors.New(secret)), tenant)
				r.Enqueue(routes, core.Event{
					ID: tenant, Type: "Changed", Tenant: tenant, AggregateType: "WORKFLOW", AggregateID: "17",
					Payload: []byte(secret), Headers: map[string]string{"card": secret},
					TraceParent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", TraceState: "card=" + secret,
				})
				r.WaitStatus(tenant, "DEAD")
				changes(t, 2, r.Client.Discard, byFilter(ops.Filter{Statuses: []string{"dead"}}))
				r.WaitStatus(tenant, "DISCARDED")
				require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
					_, err := commands.Start(t.Context(), core.Pgx(tx), workflow.Start{
						Tenant: tenant, Process: "p", BusinessKey: "17", Variables: workflow.Variables{"card": workflow.String(secret)},
					})
					return err
				}))
				plantInInbox(t, r, c, "in-"+tenant, secret, "tenantid", tenant, "aggregateid", "17")
				if filter.AggregateID == "" || tenant != "acme" {
					respond(t, r, tenant, "user of "+secret[4:], secret)
				}
			}
			r.WaitCounts("flow", ops.Counts{})
			stop()

			down := core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
				return slices.Repeat([]error{core.Unavailable(errors.New(marker))}, len(batch))
			})
			r.PutMany("down", "d", 5)
			stop = r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "down", Transport: down}}})
			r.Inbox.WaitCount(1, "postern.outbox_route WHERE outage IS NOT NULL")
			checks, err := reconcile.New(r.URL, reconcile.Config{PendingAfter: time.Microsecond})
			require.NoError(t, err)
			defer checks.Close()
			_, err = checks.Once(t.Context())
			require.NoError(t, err)
			stop()

			require.Subset(t, tablesWith(r, marker), []string{
				"inbox_conflict", "inbox_discarded", "inbox_event", "outbox", "outbox_checkpoint", "outbox_outcome", "reconcile_check",
			})
			others := tablesWith(r, bystander)
			_, err = r.Client.Erase(t.Context(), byFilter(filter))
			require.NoError(t, err)
			assert.Empty(t, tablesWith(r, marker))
			assert.Equal(t, others, tablesWith(r, bystander))
			assert.Equal(t, 3, r.Inbox.Count("postern.outbox WHERE strpos(encode(payload, 'escape'), $1) > 0", bystander))
			changes(t, 0, r.Client.Erase, byFilter(filter))
		})
	}
}

func TestErasureFindsWhatTheInboxStoresUnderAnotherSpelling(t *testing.T) {
	t.Parallel()
	r := opstest.At(t, testenv.EncodedDatabase(t, "LATIN1"))
	c, _ := r.Consume(inbox.Config{})
	for i, name := range []string{strings.Repeat("long", 100), "a#sha256:b", "müller"} {
		plantInInbox(t, r, c, strconv.Itoa(i), "CARD4111", "tenantid", name, "aggregateid", name)
		changes(t, 3, r.Client.Erase, byFilter(ops.Filter{Tenant: name, AggregateID: name}))
		assert.Empty(t, tablesWith(r, "CARD4111"))
	}
}

func TestErasureRemovesTheErrorThatFormat1Left(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	changes(t, 1, r.Client.Erase, byFilter(ops.Filter{AggregateID: "a"}))
	r.Inbox.Exec(`INSERT INTO postern.outbox_outcome (position, attempt_count, last_error_message) SELECT position, 2, 'CARD4111' FROM postern.outbox`)
	r.Inbox.Exec(`UPDATE postern.outbox SET tracestate = 'card=CARD4111'`)
	changes(t, 2, r.Client.Erase, byFilter(ops.Filter{AggregateID: "a"}))
	assert.Empty(t, tablesWith(r, "CARD4111"))
}

func TestErasureOfAnAmbiguousAggregateIsRefused(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	subjects := []ops.Filter{
		{NoTenant: true, NoAggregateType: true}, {NoTenant: true, AggregateType: "ORDER"},
		{Tenant: "acme", AggregateType: "CUSTOMER"}, {Tenant: "acme", AggregateType: "ORDER"},
	}
	for _, s := range subjects {
		r.Enqueue(r.Routes("q"), core.Event{Type: "T", Tenant: s.Tenant, AggregateType: s.AggregateType, AggregateID: "17", Payload: []byte("x")})
	}
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	c, _ := r.Consume(inbox.Config{})
	plantInInbox(t, r, c, "in", "CARD5500", "tenantid", "globex", "aggregateid", "17")

	_, err := r.Client.Erase(t.Context(), byFilter(ops.Filter{AggregateID: "17"}))
	require.ErrorIs(t, err, ops.ErrRefused)
	require.ErrorContains(t, err, `--no-tenant --no-aggregate-type; --no-tenant --aggregate-type "ORDER"; `+
		`--tenant "acme" --aggregate-type "CUSTOMER"; --tenant "acme" --aggregate-type "ORDER"; --tenant "globex"`)
	for _, f := range []ops.Filter{{AggregateID: "17", Tenant: "acme"}, {AggregateID: "17", AggregateType: "ORDER"}} {
		_, err = r.Client.Erase(t.Context(), byFilter(f))
		require.ErrorIs(t, err, ops.ErrRefused)
	}
	for i, s := range subjects {
		s.AggregateID = "17"
		changes(t, 1, r.Client.Erase, byFilter(s))
		assert.Equal(t, i+1, r.Inbox.Count("postern.outbox WHERE payload = ''"))
	}
	assert.Len(t, tablesWith(r, "CARD5500"), 3)
}

func TestErasureOfATenantAccountsForEveryScope(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	respond(t, r, "", "acme/ann", "CARD4111")
	respond(t, r, "", "user_7", "CARD4111")
	respond(t, r, "", "user-7", "CARD5500")
	respond(t, r, "acme/eu", "acme/eu/bob", "CARD5500")

	_, err := r.Client.Erase(t.Context(), byFilter(ops.Filter{Tenant: "acme"}))
	require.ErrorIs(t, err, ops.ErrRefused)
	require.ErrorContains(t, err, `scopes "acme/ann", "user-7", "user_7";`)
	result, err := r.Client.Erase(t.Context(), byFilter(ops.Filter{Tenant: "acme", Scopes: []string{"acme/*", "user_7"}}))
	require.NoError(t, err)
	assert.EqualValues(t, 2, result.Changed)
	assert.Contains(t, strings.Join(result.Notes, " "), `stay under the scopes "user-7",`)
	assert.Empty(t, tablesWith(r, "CARD4111"))
	assert.Equal(t, 2, r.Inbox.Count("postern.idempotency_record WHERE response = 'CARD5500'"))
}

func TestErasureAsksAboutACommandWithAScopeAndNoTenant(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	for _, c := range []idempotency.Command{{Tenant: "acme"}, {Tenant: "globex"}, {Scope: "user 7"}} {
		c.Key, c.Type = "1", "Pay"
		require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
			_, err := store.Do(t.Context(), core.Pgx(tx), c, func(context.Context) ([]byte, error) { return []byte("card"), nil })
			return err
		}))
	}
	_, err = r.Client.Erase(t.Context(), byFilter(ops.Filter{Tenant: "acme"}))
	require.ErrorContains(t, err, `scopes "user 7";`)
	changes(t, 2, r.Client.Erase, byFilter(ops.Filter{Tenant: "acme", Scopes: []string{"user 7"}}))
	assert.Equal(t, []string{"globex"}, r.Inbox.Strings(`SELECT tenant_id FROM postern.idempotency_record WHERE response <> ''`))
}

func TestErasureSaysWhatCameAfterItsCount(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	r.Serve("q")
	r.WaitStatus("a1", "PUBLISHED")
	change := byFilter(ops.Filter{AggregateID: "a"})
	change.Confirm = func(ops.Result) bool {
		r.Put("q", "a2")
		r.WaitStatus("a2", "PUBLISHED")
		return true
	}
	result, err := r.Client.Erase(t.Context(), change)
	require.ErrorIs(t, err, ops.ErrRefused)
	require.ErrorContains(t, err, `"a2"`)
	assert.EqualValues(t, 1, result.Changed)
	changes(t, 1, r.Client.Erase, byFilter(change.Filter))
}
