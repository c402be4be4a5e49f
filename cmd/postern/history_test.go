package main

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
)

func TestHelpOfAnUnknownCommandIsAnError(t *testing.T) {
	t.Parallel()
	s := shellOn(t, "")
	parents := []*cobra.Command{new(app).root()}
	parents[0].InitDefaultCompletionCmd()
	for ; len(parents) > 0; parents = parents[1:] {
		parent := parents[0]
		if !parent.HasSubCommands() {
			continue
		}
		parents = append(parents, parent.Commands()...)
		path, child := strings.TrimPrefix(parent.CommandPath(), "postern"), parent.Commands()[0]
		for _, line := range []string{path + " bogus --help", path + " -h bogus", "help" + path + " bogus"} {
			out := s.exits(2, strings.Fields(line)...)
			assert.Contains(t, out, `unknown command "bogus"`, line)
			assert.NotContains(t, out, "Usage:", line)
		}
		for _, line := range []string{path + " " + child.Name() + " --help", path + " --help " + child.Name(), "help" + path + " " + child.Name()} {
			assert.Contains(t, s.ok(line), "  "+child.CommandPath(), line)
		}
		assert.Contains(t, s.ok(path+" --help"), "Usage:")
	}
	assert.Contains(t, s.ok("show a1 --help"), "Usage:", "an argument is no command")
}

func TestShowNamesBothVersions(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	e := opstest.Event("a1")
	e.Version, e.AggregateVersion, e.OccurredAt = 2, 1, time.Date(2026, 3, 31, 12, 0, 0, 0, time.UTC)
	r.Enqueue(r.Routes("q"), e)
	const want = `(?s)event version: +2\n.*occurred: +2026-03-31T12:00:00.000Z\n`
	out := shellOn(t, r.URL).ok("show a1")
	assert.Regexp(t, want, out)
	assert.Regexp(t, `aggregate version: +1\n`, out)

	consumer, _ := r.Consume(inbox.Config{})
	r.Fail(opstest.ErrRefused, "b1")
	r.Handle(consumer, inboxtest.Message("b1", "b", "eventversion", "2", "aggregateid", "b", "aggregateversion", "1", "time", "2026-03-31T12:00:00Z"))
	out = shellOn(t, r.URL).ok("show b1")
	assert.Regexp(t, want, out)
	assert.Regexp(t, `aggregate version: +1\n`, out)
	assert.NotRegexp(t, `header:|payload:`, out)
}

func TestShowTellsOfATimersMoveAndExpiry(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`SELECT postern.enqueue('q', 'q', 'T', '', id => 'a1', available_at => '2998-01-01Z', expires_at => '2999-01-01Z');
		SELECT postern.reschedule('a1', '2998-06-01Z')`)
	sh := shellOn(t, r.URL)
	assert.Regexp(t, `next attempt: +2998-06-01T.*\n *moved: +2\d+-.*\n *expires: +2999-01-01T`, sh.ok("show a1"))
	r.Inbox.Exec(`SELECT postern.cancel('a1')`)
	assert.NotContains(t, sh.ok("show a1"), "next attempt")
	assert.Contains(t, sh.ok("list --status cancelled"), "a1")
}

func TestTraceOffersEachTenant(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for _, tenant := range []string{"acme", "two words"} {
		r.Enqueue(r.Routes("q"), core.Event{Type: "Placed", Tenant: tenant, AggregateType: "ORDER", AggregateID: "O-17"})
	}
	s := shellOn(t, r.URL)
	assert.Regexp(t, `(?s)TENANT.* acme .* two words .*--tenant acme\n +--tenant 'two words'\n`, s.ok("trace ORDER/O-17"))
	assert.NotContains(t, s.ok("trace ORDER/O-17 --tenant acme"), "two words")
	assert.Contains(t, s.exits(1, "trace", "order/o-17", "--tenant", "Acme"), "Did you mean: ORDER/O-17 --tenant acme\n")
}

func TestOperationsArePagedAndShownOneByOne(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "a1")
	r.Put("q", "a1")
	stop := r.Serve("q")
	r.WaitStatus("a1", "DEAD")
	stop()
	s := shellOn(t, r.URL)
	s.ok("discard --route q --status dead --tenant acme --since 2026-03-31T12:00:00.123456789Z --reason obsolete --yes")
	s.ok("pause --route q --reason repairs")
	assert.Contains(t, s.ok("show a1"), "discard, of operation 1")
	assert.Regexp(t, `(?s)pause +route q .*--before 2\n`, s.ok("operations --limit 1"))
	assert.Contains(t, s.ok("operations --before 2"), "dead events of route q, tenant acme, enqueued from 2026-03-31 12:00:00 UTC")
	assert.Regexp(t, `waiting for a relay: +1\nevent: +a1 of q\n`, s.ok("operations show 1"))
	assert.Contains(t, s.exits(1, "operations", "show", "3"), "there is no operation 3")

	r.Inbox.Exec(`UPDATE postern.operation SET detail = detail || '{"unfinished": true}' WHERE id = 1`)
	assert.Contains(t, s.ok("operations"), "run: postern operations continue 1")
}
