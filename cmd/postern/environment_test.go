package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

func TestInvisibleCharactersAreTrimmedOrShown(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	sh := shellOn(t, "\ufeff"+r.URL+"\r")
	sh.ok("status")
	assert.Contains(t, sh.exits(2, "list", "--type", "Paid\u200b"), `"Paid\u200b"`)
	assert.Contains(t, sh.exits(2, "relay", "--route", "\u200bq=http://127.0.0.1:1"), `"\u200bq"`)
	assert.Contains(t, sh.exits(2, "route", "rename", "q", "r\r", "--reason", "x"), `"r\r"`)
	sh.env["POSTERN_SCHEMA"] = "postern\r"
	for _, command := range []string{"migrate", "status"} {
		assert.Contains(t, sh.exits(2, command), `"postern\r" begins or ends with an invisible character`)
	}
}

func TestSchemaOfFormat1CanBeRenamedBeforeItIsMigrated(t *testing.T) {
	t.Parallel()
	url := testenv.Database(t)
	scripts, err := migrations.Scripts("misnamed")
	assert.NoError(t, err)
	for _, s := range scripts[:8] {
		testenv.Exec(t, url, s.SQL)
	}
	testenv.Exec(t, url, `SELECT misnamed.enqueue('q', 'q', 'T', '', id => 'old'); ALTER SCHEMA misnamed RENAME TO postern`)
	r := opstest.At(t, url)
	r.Put("q", "new")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	assert.ElementsMatch(t, []string{"old", "new"}, r.Sent())
}

func TestEraseTakesTheFlagsThatItsRefusalLists(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Enqueue(r.Routes("q"), opstest.Event("a1"), core.Event{Type: "T", AggregateID: "a"})
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	sh := shellOn(t, r.URL)
	assert.Contains(t, sh.exits(1, "erase", "--aggregate", "a", "--reason", "x", "--yes"), "--no-tenant --no-aggregate-type;")
	assert.Contains(t, sh.ok("erase --aggregate a --no-tenant --no-aggregate-type --reason x --yes"), "erase: 1 event")
	assert.Contains(t, sh.ok("erase --tenant acme --scope acme/* --reason x --yes"), "erase: 1 event")
}
