package browser

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

func TestAnOutageFromFirstScreenToRecovery(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := opstest.New(t)
		r.PutMany("quotes", "e", 2000)
		root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
		b.open(root)
		assert.Contains(t, b.text(".problem.bad"), "No relay is running")
		assert.Regexp(t, `(?s)Pending.*Relays`, b.text(".tiles .bad"))

		endpoint := r.Outage("quotes")
		for _, page := range []string{"trouble", "overview"} {
			b.open(root + page)
			assert.Regexp(t, `(?s)"quotes" is down.*2,000 events.*Cause.*connection refused.*Since.*ago.*Next step.*Mend`, b.text(".problem.bad"))
			assert.Equal(t, "true", b.read(`document.querySelector('.problem').getBoundingClientRect().bottom < innerHeight`))
			b.shoot("outage-" + page)
		}

		b.click("#routes .pause")
		b.shoot("pause")
		b.confirm("the vendor is migrating")
		b.open(root)
		assert.Regexp(t, `Paused by on-call at \d.*: the vendor is migrating`, b.text("#routes"))
		assert.NotContains(t, b.text("main"), "connection refused")
		b.shoot("paused")

		endpoint.Up.Store(true)
		b.click(".problem .resume")
		assert.Contains(t, b.text("form.card"), "the vendor is migrating")
		b.confirm("it is back")
		b.open(root)
		b.await(`document.querySelector('#routes .state').innerText.includes('draining')`)
		assert.Regexp(t, `[1-9]\d*/s`, b.text("#routes .rate"))
		assert.Regexp(t, `\ds`, b.text("#routes .left"))
		b.shoot("draining")
	})
}

func TestPausingATenantAndAConsumer(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := opstest.New(t)
		r.Put("quotes", "a1")
		r.Consume(inbox.Config{Name: "orders"})
		root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
		b.open(root)
		b.click("#routes .pause")
		b.fill("[name=tenant]", "acme")
		b.fill("[name=reason]", "unpaid")
		b.click("#confirm")
		assert.Equal(t, `Pause the tenant "acme" of the route "quotes"?`, b.text("h1"))
		b.click("#confirm")
		b.open(root)
		b.click("#consumers .pause")
		b.confirm("a bad deploy")

		b.open(dashboardtest.Serve(t, dashboard.Access{Actor: "guest"}, r.Client))
		assert.Regexp(t, `Paused by on-call at .*: unpaid`, b.text("#lanes"))
		assert.Regexp(t, `Paused by on-call at .*: a bad deploy`, b.text("#consumers"))
		assert.Contains(t, b.text("#routes"), "1 lane paused")
		assert.Equal(t, "1 event", b.text("#lanes [data-count]"))
		b.shoot("read-only")
		b.click("#lanes .resume")
		assert.Equal(t, "postern resume --route quotes --tenant acme --reason WHY", b.text(".command"))
		assert.Zero(t, b.count("#confirm"))

		for _, table := range []string{"#lanes", "#consumers"} {
			b.open(root)
			b.click(table + " .resume")
			b.confirm("over")
		}
		b.open(root)
		assert.Zero(t, b.count(".paused"))
	})
}

func TestDiscardingOneCauseWithNoRelay(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := opstest.New(t)
		r.Fail(opstest.Refusal("order 1 has no price"), "a1")
		r.Fail(opstest.Refusal("order 2 has no price"), "b1")
		r.Fail(opstest.Refusal("unknown currency"), "c1")
		r.Put("quotes", "a1", "a2", "b1", "c1")
		stop := r.Serve("quotes")
		r.WaitCounts("quotes", ops.Counts{Dead: 3, Held: 1})
		stop()
		root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
		b.open(root)
		assert.Equal(t, "3\n1", b.text("#routes :is([data-label=Dead], [data-label=Held])"))
		b.click(".tiles [href*=DEAD]")
		assert.Equal(t, 3, b.count("#events tbody tr"))

		const price, currency = "#groups section:nth-of-type(1)", "#groups section:nth-of-type(2)"
		b.open(root + "trouble")
		assert.Regexp(t, `(?s)2 events.*no price.*only in ids and numbers`, b.text(price))
		b.click(price + " .discard")
		assert.Contains(t, b.confirm("test orders"), "2 of 2")
		b.open(root + "trouble")
		assert.Regexp(t, `A discard of 2 events waits for a relay. on-call .*test orders`, b.text(price))
		assert.Zero(t, b.count(price+" .button"))
		assert.Equal(t, 2, b.count(currency+" .button"))
		assert.Regexp(t, `(?s)unknown currency.*holds events back`, b.text("main"), "what can be repaired comes first")
		b.shoot("waiting-discard")

		b.open(dashboardtest.Serve(t, dashboard.Access{Actor: "guest"}, r.Client) + "trouble")
		assert.Regexp(t, `^postern retry --route quotes --status DEAD --error-code refused --cause \w+ --reason WHY\npostern discard `, b.text(currency+" .command"))
		assert.Zero(t, b.count(price+" .command"))
		b.shoot("read-only-trouble")
	})
}
