package ops_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func story(t *testing.T, query ops.TraceQuery, databases ...*ops.Client) (lines []string) {
	t.Helper()
	timeline, err := ops.Trace(t.Context(), query, databases...)
	require.NoError(t, err)
	for _, s := range timeline.Steps {
		lines = append(lines, fmt.Sprintf("%s %s %s: %s", s.Database, s.Event.ID, s.What, s.Detail))
	}
	return lines
}

func TestTraceFollowsAnEventAcrossDatabases(t *testing.T) {
	t.Parallel()
	quotes, orders := opstest.New(t), opstest.New(t)
	both := []*ops.Client{opstest.Client(t, quotes.URL, ops.Config{Name: "quotes"}), opstest.Client(t, orders.URL, ops.Config{Name: "orders"})}
	accepted, sibling := opstest.Event("accepted"), opstest.Event("sibling")
	accepted.Source, accepted.CorrelationID, sibling.CorrelationID, sibling.CausationID = "shop", "request-1", "request-1", "request-1"
	quotes.Enqueue(quotes.Routes("q"), accepted, sibling)
	quotes.Serve("q")
	quotes.WaitCounts("q", ops.Counts{})

	writer, err := core.NewWriter(core.WriterConfig{Source: "orders", Routes: orders.Routes("o")})
	require.NoError(t, err)
	consumer, _ := orders.Inbox.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.Source != "shop" {
			return nil
		}
		return writer.Enqueue(ctx, core.Pgx(tx), core.Event{ID: "created", Type: "OrderCreated"})
	})
	m := inboxtest.Message("accepted", "a", "correlationid", "request-1", "aggregateid", "a")
	m.Receipt = inbox.Receipt{System: "kafka", Topic: "q", Partition: 2, Offset: 7, HasOffset: true}
	orders.Handle(consumer, m)
	orders.Handle(consumer, m)
	orders.Command("flow", "start", "order-1", "accepted")
	orders.Complete("start", "instance-1")

	want := []string{
		"quotes accepted enqueued: for topic q; key acme:a",
		"quotes accepted published: ",
		"orders accepted received: from kafka q partition 2 offset 7",
		"orders accepted processed: duplicates absorbed: 1",
		"orders created enqueued: for topic o; caused by accepted",
		"orders start submitted: fulfil for order-1; caused by accepted",
		"orders start succeeded: process instance instance-1",
		"orders created pending: no relay serves the route",
	}
	assert.Equal(t, want, story(t, ops.TraceQuery{EventID: "accepted"}, both...))
	assert.Equal(t, want, story(t, ops.TraceQuery{AggregateID: "a", Tenant: "acme"}, both...))
	assert.Equal(t, want[2:], story(t, ops.TraceQuery{AggregateID: "a"}, both[1]), "without the producer's database")
	assert.Equal(t, want, story(t, ops.TraceQuery{EventID: "accepted"}, both[0], both[1], quotes.Client), "a database is given twice")
	assert.Contains(t, story(t, ops.TraceQuery{EventID: "accepted"}, both[0], opstest.Client(t, orders.URL, ops.Config{Name: "quotes"})),
		"quotes (2) accepted processed: duplicates absorbed: 1")
	chain := story(t, ops.TraceQuery{CorrelationID: "request-1"}, both...)
	assert.Subset(t, chain, want)
	assert.Contains(t, chain, "quotes sibling published: ")

	for _, query := range []ops.TraceQuery{{EventID: "none"}, {AggregateID: "none"}, {CorrelationID: "none"}} {
		_, err := ops.Trace(t.Context(), query, both...)
		require.ErrorIs(t, err, ops.ErrNotFound)
		require.NotContains(t, err.Error(), "retention")
	}
	_, err = ops.Trace(t.Context(), ops.TraceQuery{EventID: "a", AggregateID: "a"}, both...)
	require.ErrorIs(t, err, ops.ErrInvalid)
}

func TestTraceNamesTheBlockerEvenOfALongLine(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Block("q", 600)
	c := opstest.Client(t, r.URL, ops.Config{Name: "db"})

	assert.Contains(t, story(t, ops.TraceQuery{EventID: "a9"}, c), "db a9 held: blocked by a0")
	assert.Contains(t, story(t, ops.TraceQuery{AggregateID: "a"}, c), "db a0 dead: refused: it was refused; attempts: 1")
	changes(t, 1, c.Discard, byID(ops.Outbox, "a0"))
	r.WaitStatus("a0", "DISCARDED")
	assert.Contains(t, story(t, ops.TraceQuery{EventID: "a0"}, c), "db a0 operation: discard by tester: a test")
}

func TestTraceKeepsTenantsApart(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for _, tenant := range []string{"acme", "globex", ""} {
		r.Enqueue(r.Routes("q"), core.Event{ID: "of-" + tenant, Type: "Placed", Tenant: tenant, AggregateType: "ORDER", AggregateID: "O-17"})
	}
	tests := []struct {
		query        ops.TraceQuery
		ids, tenants []string
	}{
		{ops.TraceQuery{Text: "O-17"}, []string{"of-acme", "of-globex", "of-"}, []string{"", "acme", "globex"}},
		{ops.TraceQuery{Text: "ORDER/O-17", Tenant: "globex"}, []string{"of-globex"}, nil},
		{ops.TraceQuery{AggregateID: "ORDER/O-17", NoTenant: true}, []string{"of-"}, nil},
		{ops.TraceQuery{Text: "of-acme"}, []string{"of-acme"}, nil},
	}
	for _, test := range tests {
		timeline, err := ops.Trace(t.Context(), test.query, r.Client)
		require.NoError(t, err)
		var ids []string
		for _, s := range timeline.Steps[:len(timeline.Steps)/2] {
			ids = append(ids, s.Event.ID)
		}
		assert.Equal(t, test.ids, ids, test.query)
		assert.Equal(t, test.tenants, timeline.Tenants, test.query)
	}

	r.Enqueue(r.Routes("q"), core.Event{Type: "Placed", Tenant: "few", AggregateID: "bulk"})
	r.PutMany("q", "m", 501)
	timeline, err := ops.Trace(t.Context(), ops.TraceQuery{AggregateID: "bulk"}, r.Client)
	require.NoError(t, err)
	assert.Equal(t, []string{"few", "many"}, timeline.Tenants, "also those beyond the latest events")
}
