package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/inbox"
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
