package inbox_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

func TestOnlyAnEffectMakesLowerVersionsStale(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	for _, id := range []string{"skip 2", "skip 3", "skip 4", "skip 6"} {
		f.set(id, inbox.ErrSkip)
	}
	c, _ := db.Start(inbox.Config{SkipStale: true}, f.handle)
	assert.Equal(t, inbox.Skipped, handle(t, c, version("skip 3", 3)))
	assert.Equal(t, inbox.Processed, handle(t, c, version("2", 2)))
	assert.Equal(t, inbox.Skipped, handle(t, c, version("skip 2", 2)))
	assert.Equal(t, inbox.Stale, handle(t, c, version("1", 1)))

	f.set("discard 4", core.Permanent(errPoison))
	assert.Equal(t, inbox.Dead, handle(t, c, version("discard 4", 4)))
	db.Operate("discard", "discard 4")
	assert.Equal(t, inbox.Processed, handle(t, c, version("3", 3)))

	f.set("retry 9", core.Permanent(errPoison))
	assert.Equal(t, inbox.Dead, handle(t, c, version("retry 9", 9)))
	f.set("retry 9", inbox.ErrSkip)
	db.Operate("retry", "retry 9")
	db.WaitStatus("retry 9", "SKIPPED")
	assert.Equal(t, inbox.Processed, handle(t, c, version("8", 8)))

	both, _ := db.Start(inbox.Config{Name: "both", SkipStale: true, HoldEarly: true}, f.handle)
	assert.Equal(t, inbox.Processed, handle(t, both, version("1", 1)))
	assert.Equal(t, inbox.Skipped, handle(t, both, version("skip 2", 2)))
	assert.Equal(t, inbox.Processed, handle(t, both, version("3", 3)))
}

func TestADriverErrorLosesItsValueAndEndsWithSuccess(t *testing.T) {
	t.Parallel()
	const card = "4111111111111111"
	db := inboxtest.New(t)
	var log strings.Builder
	var mended atomic.Bool
	c, stop := db.Start(inbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		if mended.Load() {
			return nil
		}
		_, err := tx.Exec(ctx, `SELECT $1::integer`, struct{ Card string }{card})
		return err
	})
	assert.Equal(t, inbox.Failed, handle(t, c, message("1", "a")))
	assert.Equal(t, []string{"failed to encode args[0]: unable to encode [redacted] into binary format for int4 (OID 23)"},
		db.Strings(`SELECT last_error FROM postern.inbox_event UNION SELECT last_error_message FROM postern.inbox_parked`))
	mended.Store(true)
	db.Operate("retry", "1")
	db.WaitStatus("1", "PROCESSED")
	stop()
	assert.Zero(t, db.Count(`postern.inbox_event WHERE last_error IS NOT NULL`))
	assert.NotContains(t, log.String(), card)
}
