package browser

import (
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

// shop has a dead order with two events behind it, a dead inbox message, and 61 delivered events.
func shop(t *testing.T) *opstest.Rig {
	t.Helper()
	r := opstest.New(t)
	r.Fail(&core.Failure{Kind: core.KindPermanent, Code: "http_422", Err: errors.New("the price is negative")}, "019b7c1e-52aa-7d10-9f3c-5be0c1d2e3f4", "m1")
	r.PutMany("orders", "bulk", 60)
	for _, id := range []string{"019b7c1e-52aa-7d10-9f3c-5be0c1d2e3f4", "paid", "shipped"} {
		r.Enqueue(r.Routes("orders"), core.Event{ID: id, Type: "OrderChanged", Tenant: "acme", AggregateType: "ORDER", AggregateID: "O-17"})
	}
	r.Enqueue(r.Routes("orders"), core.Event{ID: "inv\u202e-123\u200b4", Type: "InvoiceRaised", Tenant: "globex"})
	c, _ := r.Consume(inbox.Config{Name: "billing"})
	r.Receive(c, "m1")
	r.Serve("orders")
	r.WaitCounts("orders", ops.Counts{Dead: 1, Held: 2})
	return r
}

func TestSearchAsPeopleType(t *testing.T) {
	t.Parallel()
	root := dashboardtest.Serve(t, dashboardtest.Operator, shop(t).Client)
	atBothWidths(t, func(t *testing.T, b *browser) {
		b.open(root + "search")
		assert.Equal(t, "65 events", b.text("#total"))
		assert.Contains(t, b.text("#events .id"), `inv\u202e-123\u200b4`)
		first := b.text("#events")
		b.click("[rel=next]")
		assert.Equal(t, 15, b.count("#events tbody tr"))
		b.click("[rel=prev]")
		assert.Equal(t, first, b.text("#events"))

		b.press("[value=DEAD]")
		b.press("[value=HELD]")
		b.fill("[name=since]", "last 10 minutes")
		b.click("#search")
		assert.Equal(t, "4 events", b.text("#total"))
		assert.Regexp(t, `^Enqueued or received at or after \S+ \d\d:\d\d:\d\d UTC$`, b.text("#times"))
		assert.Equal(t, "acme\nacme\nacme\nacme", b.text("[data-label=Tenant]"))
		b.shoot("search")

		b.open(root + "search?since=2026-03-31&until=2026-03-31")
		assert.Contains(t, b.text("#times"), "2026-03-31 00:00:00 UTC and before 2026-04-01 00:00:00 UTC")
		b.fill("[name=since]", "03/04/2026")
		b.expect(400)
		b.click("#search")
		assert.Regexp(t, `^"03/04/2026" is not a time, or is ambiguous`, b.text("[role=alert]"))

		for _, tt := range [][4]string{{"aggregate", "ORDER/O-17", "O-17", "3 events"}, {"tenant", "Acme", "acme", "4 events"}, {"error", "422", "http_422", "2 events"}} {
			b.open(root + "search?" + tt[0] + "=" + url.QueryEscape(tt[1]))
			assert.Contains(t, b.text("#near"), tt[1])
			assert.Equal(t, tt[2:], []string{b.read("document.querySelector('[name=" + tt[0] + "]').value"), b.text("#total")})
		}
		b.shoot("near")

		b.expect(404)
		b.open(root + "search?route=nope")
		assert.Regexp(t, `^There is no route "nope"`, b.text("[role=alert]"))
	})
}

func TestRepairAllTakesWhatTheFormShows(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := shop(t)
		root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
		link := url.Values{
			"kind": {"outbox"}, "id": {"a", "b"}, "status": {"DEAD", "HELD"}, "topic": {"t"}, "source": {"s"}, "cause": {"c"},
			"no_tenant": {"yes"}, "aggregate_type": {"T"}, "by_delivery": {"yes"}, "since": {"2pm"},
		}
		b.expect(404)
		b.open(root + "search?" + link.Encode())
		shown, err := url.ParseQuery(b.read(`new URLSearchParams([...document.querySelector('.fields').elements]
			.filter(e => e.value && e.localName != 'button' && e.checkVisibility() && (e.type != 'checkbox' || e.checked)).map(e => [e.name, e.value]))`))
		assert.NoError(t, err)
		assert.Equal(t, link, shown, "every filter of a link is in the form")

		b.open(root + "search?tenant=many&status=PUBLISHED")
		b.fill("[name=tenant]", "globex")
		b.fill("[name=since]", "last hour")
		b.click(".replay")
		assert.Equal(t, "Replay 1 event?", b.text("h1"))
		b.click("#back")
		assert.Equal(t, "1 event", b.text("#total"))
		assert.Equal(t, "last hour", b.read("document.querySelector('[name=since]').value"))
		b.click(".replay")
		times := b.text("#times")
		assert.Contains(t, b.confirm("lost"), "1 of 1")
		operations, err := r.Client.Operations(t.Context(), 1)
		assert.NoError(t, err)
		assert.Contains(t, times, operations[0].Scope.Filter.Since.UTC().Format(time.DateTime))

		b.open(root + "search?status=DEAD")
		b.click(".discard")
		assert.Equal(t, "Discard 2 events?", b.text("h1"))
		assert.Regexp(t, `(?s)OrderChanged.*ORDER/O-17\s+2\b.*billing`, b.text(".examples"))
		b.shoot("confirm")
		b.confirm("test orders")
		assert.Equal(t, 2, b.count(".done"), "the outbox and the inbox")
		b.shoot("done")
		b.click("#back")
		assert.Equal(t, "0 events", b.text("#total"))
	})
}
