package browser

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

const steps = ".timeline .badge"

func TestAnEventsPagesTellItsHistory(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := opstest.New(t)
		root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
		e := opstest.Event("a1")
		e.Version, e.AggregateVersion, e.OccurredAt = 2, 1, time.Date(2026, 3, 31, 12, 0, 0, 0, time.UTC)
		r.Fail(opstest.ErrFlaky, "a1")
		r.Enqueue(r.Routes("quotes"), e)
		stop := r.StartRelay(core.RelayConfig{Routes: []core.Route{
			{Name: "quotes", Transport: r, Retry: core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: 3}}}})
		r.WaitStatus("a1", "DEAD")
		stop()

		b.open(root + "event?id=a1")
		assert.Equal(t, "2\n1\n2026-03-31 12:00:00.000", b.text("#event-version, #aggregate-version, #occurred"))
		b.click(".retry")
		b.confirm("the endpoint is mended")
		b.open(root + "event?id=a1")
		assert.Regexp(t, `retry waits for a relay.*on-call.*the endpoint is mended`, b.text(".request"))
		assert.Zero(t, b.count(".retry"))
		b.shoot("event")

		r.Fail(nil, "a1")
		r.Serve("quotes")
		r.WaitStatus("a1", "PUBLISHED")
		b.open(root + "event?id=a1")
		b.click(".replay")
		b.confirm("the consumer lost it")
		r.Inbox.WaitCount(1, "postern.outbox_event WHERE status = 'PUBLISHED' AND attempt_count = 5")
		b.open(root + "event?id=a1")
		assert.Equal(t, "5", b.text("#attempts"))
		b.click(".actions a[href^=trace]")
		assert.Equal(t, "enqueued\nfailed\ndead\noperation 1\npublished\noperation 2\npublished", b.text(steps))
		assert.Regexp(t, `(?s)2 times.*it may pass.*retry by on-call: the endpoint is mended.*replay by on-call`, b.text(".timeline"))
		b.shoot("trace")

		b.click(".timeline a.badge")
		assert.Equal(t, "Operation 1: retry", b.text("h1"))
		b.click("#events a.id")
		assert.Contains(t, b.text("h1"), "published")
	})
}

func TestTraceAsksWhichTenant(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for _, tenant := range []string{"acme", "globex"} {
		r.Enqueue(r.Routes("orders"), core.Event{Type: "OrderPlaced", Tenant: tenant, AggregateType: "ORDER", AggregateID: "O-17"})
	}
	root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
	atBothWidths(t, func(t *testing.T, b *browser) {
		b.open(root + "trace")
		b.fill(".lookup input", "ORDER/O-17")
		b.enter(".lookup input")
		assert.Equal(t, "acme\nglobex", b.text("#tenants .button"))
		assert.Zero(t, b.count(steps))
		b.shoot("tenants")
		b.click("#tenants [href*=globex]")
		assert.Equal(t, "globex\nglobex", b.text(".timeline .tenant"))
		b.click("#chosen a")
		b.click("[rel=alternate]")
		assert.Equal(t, "acme\nglobex\nacme\nglobex", b.text(".timeline .tenant"))

		b.expect(404)
		b.open(root + "trace?q=order/o-17")
		assert.NotRegexp(t, "(?i)retention", b.text("main"))
		b.shoot("near")
		b.click("#near a")
		assert.Equal(t, "acme\nglobex", b.text("#tenants .button"))
	})
}

func TestOperationsAreNumberedWordedAndLinked(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	const reversed = "a\u202e123"
	r.Put("quotes", reversed)
	r.PutMany("quotes", "m", 25)
	stop := r.Serve("quotes")
	r.WaitCounts("quotes", ops.Counts{})
	stop()
	r.Inbox.Exec(`INSERT INTO postern.operation (action, actor, reason, detail)
		SELECT 'resume', 'tester', 'a test', '{"filter": {"route": "quotes"}, "matched": 1, "changed": 1}' FROM generate_series(1, 50)`)
	since := time.Date(2026, 3, 31, 12, 0, 0, 123456789, time.UTC)
	for _, f := range []ops.Filter{{IDs: []string{reversed}}, {Route: "quotes", Statuses: []string{"published"}, Tenant: "many", Since: since}} {
		_, err := r.Client.Replay(t.Context(), ops.Change{Filter: f, Audit: ops.Audit{Actor: "on-call", Reason: "the topic \u202ewas lost"}, Confirm: opstest.Yes})
		require.NoError(t, err)
	}
	r.Inbox.Exec(`UPDATE postern.operation SET detail = detail || '{"unfinished": true, "matched": 4000}' WHERE id = 52`)
	root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)

	atBothWidths(t, func(t *testing.T, b *browser) {
		b.open(root + "operations")
		assert.Contains(t, b.text("#operation-52"), "published events of route quotes, tenant many, enqueued from 2026-03-31 12:00:00 UTC")
		assert.Contains(t, b.text("#operation-52"), "postern operations continue 52")
		assert.Contains(t, b.text("#operation-51"), `event a\u202e123`)
		assert.NotContains(t, b.text("main"), "\u202e")
		b.shoot("operations")
		b.click("[rel=next]")
		assert.Equal(t, "2 · resume\n1 · resume", b.text("tbody th"))
		b.click("[rel=first]")
		b.click("#operation-51 a[href^=event]")
		assert.Contains(t, b.text(".request"), "operation 51")

		b.open(root + "operations")
		b.click("#operation-52 th a")
		assert.Contains(t, b.text("#unfinished"), "postern operations continue 52")
		assert.Contains(t, b.text(".request"), "25 of its events")
		assert.Equal(t, 20, b.count("#events a.id"))
		b.shoot("operation")
		b.click("#selection")
		assert.Equal(t, 25, b.count("#events a.id"))
	})
}

func TestTraceAcrossDatabasesToARepairedCommand(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		quotes, orders := opstest.New(t), opstest.New(t)
		accepted := opstest.Event("accepted")
		accepted.Source = "shop"
		quotes.Enqueue(quotes.Routes("quotes"), accepted)
		quotes.Serve("quotes")
		quotes.WaitStatus("accepted", "PUBLISHED")
		consumer, _ := orders.Inbox.Start(inbox.Config{Name: "orders"}, func(context.Context, pgx.Tx, core.Event) error { return nil })
		orders.Handle(consumer, inboxtest.Message("accepted", "a", "tenantid", "acme"))
		orders.Fail(opstest.ErrRefused, "start")
		orders.Command("workflow", "start", "order-1", "accepted")
		orders.Serve("workflow")
		orders.WaitStatus("start", "DEAD")
		root := dashboardtest.Serve(t, dashboardtest.Operator,
			opstest.Client(t, orders.URL, ops.Config{Name: "orders-db"}), opstest.Client(t, quotes.URL, ops.Config{Name: "quotes-db"}))

		b.open(root + "trace?q=QUOTE/a")
		assert.Equal(t, "enqueued\npublished\nreceived\nprocessed\nsubmitted\ndead", b.text(steps))
		assert.Regexp(t, `(?s)route quotes in quotes-db.*consumer orders in orders-db.*route workflow in orders-db`, b.text(".timeline"))
		assert.Equal(t, 2, b.count(".timeline span.id"), "the other database's events have no page here")

		b.click(".timeline li:last-child a.id")
		b.shoot("command")
		orders.Fail(nil, "start")
		b.click(".retry")
		b.confirm("the process is deployed")
		orders.WaitStatus("start", "PUBLISHED")
		orders.Complete("start", "instance-1")
		b.open(root + "trace?q=accepted")
		assert.Equal(t, "enqueued\npublished\nreceived\nprocessed\nsubmitted\ndead\noperation 1\nsucceeded", b.text(steps))
		b.shoot("databases")
	})
}
