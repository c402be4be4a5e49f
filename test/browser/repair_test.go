package browser

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestPagesShowStoredTextAsText(t *testing.T) {
	t.Parallel()
	in := dashboardtest.Stage(t)
	root, dead := dashboardtest.Serve(t, dashboardtest.Operator, in.Client), url.QueryEscape(in.Dead)
	atBothWidths(t, func(t *testing.T, b *browser) {
		for _, page := range []string{"overview", "trouble", "search", "event?id=" + dead, "trace?q=" + dead, "findings"} {
			b.open(root + page)
			name, _, _ := strings.Cut(page, "?")
			assert.Contains(t, b.text("main"), dashboardtest.Markup, name)
			assert.Zero(t, b.count(".stored"), name)
			b.shoot(name)
		}
		for scheme, background := range map[string]string{"light": "rgb(245, 246, 248)", "dark": "rgb(15, 18, 24)"} {
			b.prefer(scheme)
			assert.Equal(t, background, b.read("getComputedStyle(document.body).backgroundColor"))
		}
	})
}

func TestRetryDiscardAndReplay(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		in := dashboardtest.Stage(t)
		b.open(dashboardtest.Serve(t, dashboardtest.Operator, in.Client) + "trouble")
		in.Mended.Store(true)
		b.click(".retry[href*='route=']")
		assert.Contains(t, b.confirm("the schema is mended"), "1 of 1")
		in.WaitStatus(in.Held, "PUBLISHED")

		b.click("nav a[href=trouble]")
		b.click(".discard[href*='consumer=']")
		assert.Contains(t, b.confirm("a test order"), "1 of 1")
		b.click("nav a[href=trouble]")
		assert.Zero(t, b.count(".retry"))

		b.fill("header input", in.Held)
		b.enter("header input")
		b.click(".timeline a.id")
		b.click(".replay")
		assert.Contains(t, b.confirm("the consumer lost it"), "1 of 1")
		testenv.Eventually(t, "the replay", func() bool { return in.Sent.Load() == 4 })

		b.click("nav a[href=operations]")
		b.shoot("operations")
		assert.Regexp(t, `(?s)replay.*on-call.*lost it.*discard.*test order.*retry.*is mended`, b.text("main"))
	})
}

// confirm makes the repair that the page offers, and returns the result's text.
func (b *browser) confirm(reason string) string {
	b.t.Helper()
	b.fill("[name=reason]", reason)
	b.click("#confirm")
	return b.text("main")
}
