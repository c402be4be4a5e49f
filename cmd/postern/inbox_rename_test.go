package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
)

func TestStrandedMessagesAreReportedUntilTheRename(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	sh := shellOn(t, r.Inbox.URL)
	old, stop := r.Consume(inbox.Config{Name: "old"})
	r.Fail(opstest.ErrFlaky, "a1")
	r.Receive(old, "a1", "b1")
	stop()
	r.Inbox.Exec(`UPDATE postern.inbox_consumer SET seen_at = now() - interval '400 days'`)
	r.Fail(nil, "a1")
	next, _ := r.Consume(inbox.Config{Name: "new"})

	sh.exits(0, "pause", "--consumer", "old", "--reason", "it is gone")
	assert.Contains(t, sh.exits(0, "status"), "postern inbox rename")
	assert.Contains(t, sh.exits(1, "reconcile"), "postern inbox rename old NEW")

	assert.Contains(t, sh.exits(1, "inbox", "rename", "old", "new", "--reason", "renamed"), "cannot be undone")
	assert.Contains(t, sh.exits(0, "inbox", "rename", "old", "new", "--reason", "renamed", "--yes"), `"new" is paused`)
	sh.exits(0, "resume", "--consumer", "new", "--reason", "renamed")
	sh.exits(0, "retry", "--consumer", "new", "--id", "a1", "--reason", "renamed")
	r.Inbox.WaitStatus("a1", "PROCESSED")
	r.Receive(next, "b1")
	assert.Equal(t, []string{"b1", "a1"}, r.Inbox.Effects())
	assert.NotContains(t, sh.exits(0, "status"), "old")
	sh.exits(0, "reconcile")

	sh.exits(0, "inbox", "forget", "--consumer", "new", "--id", "b1", "--anew", "--reason", "again")
	assert.Equal(t, 1, r.Inbox.Count(`postern.inbox_seed`))
}
