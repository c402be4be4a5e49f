package main

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
)

func TestStatusSaysWhoPausedAConsumerThatHasStopped(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	_, stop := r.Consume(inbox.Config{Name: "orders"})
	stop()
	r.Inbox.Exec(`UPDATE postern.inbox_consumer SET seen_at = now() - interval '1 h'`)
	sh := shellOn(t, r.URL)
	sh.ok("pause --consumer orders --actor dana --reason redeploying")
	out := sh.ok("status --backlog")
	assert.Regexp(t, `orders is not running; dana paused it at \d\S+: redeploying`, out)
	assert.NotContains(t, out, "TOPIC", "there is no backlog")
}

func TestCommandsTellWhatAnEffectHasGivenUp(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := inboxtest.StartEffect(t, inbox.Pgx(r.Inbox.Pool), inbox.Config{Name: "charges"}, inbox.Effect[pgx.Tx, int]{
		Call:   func(context.Context, string, core.Event) (int, error) { return 0, opstest.Refusal("no funds") },
		Record: func(context.Context, pgx.Tx, core.Event, int) error { return nil },
		GiveUp: func(context.Context, pgx.Tx, core.Event, error) error { return nil },
	})
	r.Receive(c, "a1")
	r.Inbox.WaitStatus("a1", "GIVEN_UP")
	sh := shellOn(t, r.URL)
	assert.Contains(t, sh.ok("status"), "charges has given up 1 message of its latest; see `postern inbox list --status GIVEN_UP`")
	for _, command := range []string{"inbox list --status GIVEN_UP", "inbox show a1", "trace a1"} {
		out := sh.ok(command)
		assert.Regexp(t, `(?i)given.up`, out, command)
		assert.Contains(t, out, "no funds", command)
	}
}
