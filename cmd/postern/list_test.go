package main

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestListReadsWhatWasMeantAndRepairsWhatWasTyped(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Block("quotes", 3)
	c, _ := r.Consume(inbox.Config{Name: "orders"})
	r.Fail(opstest.ErrRefused, "b1")
	r.Receive(c, "b1")
	sh := shellOn(t, r.URL)

	assert.Regexp(t, `(?s)b1 +orders +DEAD.*a0 +quotes +DEAD +Changed +acme +QUOTE/a.*2 of 2 events`, sh.ok("list --status dead"))
	assert.Contains(t, sh.ok("outbox list --status dead"), "1 of 1 event")
	assert.Regexp(t, `(?s)leaves out 1 event in the inbox.*postern inbox retry.*1 event\..*QUOTE/a +2\n`, sh.ok("retry --status dead --dry-run"))

	assert.Contains(t, sh.ok("list --until 2026-03-31 --since 2026-03-31"), "at or after 2026-03-31 00:00:00 UTC and before 2026-04-01 00:00:00 UTC")
	assert.Regexp(t, `(?s)at or after \S+ \d\d:\d\d:\d\d UTC\..*4 of 4`, sh.exits(0, "list", "--since", "last 10 minutes"))

	assert.Contains(t, sh.ok("list --aggregate QUOTE/a"), "did you mean: --aggregate-type QUOTE --aggregate a\n")
	assert.Regexp(t, `(?s)did you mean: --tenant acme\n.*0 events match`, sh.ok("discard --tenant Acme --reason junk --yes"))
	assert.Zero(t, r.Inbox.Count("postern.operation"))
	assert.Regexp(t, `(?m)did you mean: --id a0\n^postern: the outbox or the inbox has no event "A0"`, sh.exits(1, "list", "--id", "A0"))
	assert.Contains(t, sh.exits(1, "show", "A0"), "did you mean: --id a0\n")

	page := func(which, listing string) string {
		return sh.ok("list --limit 1 " + regexp.MustCompile(which + `, add: (.*)`).FindStringSubmatch(listing)[1])
	}
	first := sh.ok("list --limit 1")
	assert.Equal(t, first, page("For newer ones", page("For more", first)))
}

func TestTraceGoesOnWithoutADatabaseThatFails(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	sh, also := shellOn(t, r.URL), "--also=orders="+testenv.Database(t)
	assert.Regexp(t, `(?s)a1 +Changed +enqueued.*The database orders could not be read.*postern: database orders: `, sh.exits(1, "trace", "a1", also))
	assert.NotContains(t, sh.exits(1, "trace", "a2", also), "no event matches", "it may be in the other")
}
