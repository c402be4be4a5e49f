package inboxtest

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// ParkedSQL lists the parked messages.
const ParkedSQL = `SELECT concat_ws(' ', event_id, status, last_error_code, attempt_count) FROM postern.inbox_parked ORDER BY event_id`

// Tour takes one consumer through every statement that it has.
func Tour[Tx any](t *testing.T, db *DB, pool inbox.Database[Tx], schema string) {
	name := testenv.Name(`tour "\,(){}`)
	var mended atomic.Bool
	handler := func(ctx context.Context, tx Tx, e core.Event) error {
		switch {
		case e.ID == "skipped":
			return inbox.ErrSkip
		case e.ID == "a1" && !mended.Load():
			return errPoison
		}
		_, err := CoreTx(pool, tx).ExecContext(ctx, EffectSQL, fmt.Sprintf("%s%q %t", name, e.Payload, e.Payload == nil))
		return err
	}
	null, empty, reused := Message("null", "a"), Message("empty", "a"), Message("b1", "b")
	null.Body, empty.Body, reused.Body = nil, []byte{}, []byte("\x00other")
	odd := `\"',(){}NULL`
	source := NewBacklog(Message("a1", "a"), null, empty, Message(odd, odd), Message("b1", "b"), Message("b1", "b"), reused, Message("skipped", "b"))
	cfg := inbox.Config{Name: name, Schema: schema, Workers: 2, BatchSize: 10, Retry: core.RetryPolicy{Backoff: []time.Duration{50 * time.Millisecond}}}
	_, stop := Start(t, pool, cfg, handler, source)
	source.Wait(t)
	mended.Store(true)
	db.WaitCount(5, `effect WHERE starts_with(label, $1)`, name)
	stop()

	effects := db.Strings(`SELECT replace(label, $1, '') FROM effect WHERE starts_with(label, $1) ORDER BY n`, name)
	assert.ElementsMatch(t, []string{fmt.Sprintf("%q false", odd), `"b1" false`}, effects[:2])
	assert.Equal(t, []string{`"a1" false`, `"" true`, `"" false`}, effects[2:])
	in := pgx.Identifier{schema}.Sanitize()
	assert.ElementsMatch(t, []string{"a1 PROCESSED 0", "null PROCESSED 0", "empty PROCESSED 0", odd + " PROCESSED 0", "b1 PROCESSED 2", "skipped SKIPPED 0"},
		db.Strings(`SELECT concat_ws(' ', event_id, status, duplicate_count) FROM `+in+`.inbox_event WHERE consumer = $1`, name))
	assert.Equal(t, 1, db.Count(in+`.inbox_conflict WHERE consumer = $1 AND payload = $2 AND payload_hash = sha256(payload)`, name, reused.Body))
	assert.Equal(t, 1, db.Count(in+`.inbox_progress WHERE consumer = $1 AND last_processed_at IS NOT NULL`, name))
	assert.Zero(t, db.Count(in+`.inbox_attempt WHERE consumer = $1`, name))

	cfg.HoldEarly, cfg.SkipStale = true, true
	c, _ := Start(t, pool, cfg, handler)
	assert.Equal(t, inbox.Held, Handle(t, c, Version("v3", 3)))
	assert.Equal(t, inbox.Processed, Handle(t, c, Version("v1", 1)))
}

// Abandons checks that a handler which ignores its context loses its transaction, and
// its place in a pool of one.
func Abandons[Tx any](t *testing.T, db *DB, pool inbox.Database[Tx]) {
	entered, release, late := make(chan string, 10), make(chan struct{}), make(chan error, 10)
	cfg := inbox.Config{Timeout: time.Second, StopTimeout: time.Millisecond}
	c, stop := Start(t, pool, cfg, func(_ context.Context, tx Tx, e core.Event) error {
		run := func(query string, args ...any) error {
			_, err := CoreTx(pool, tx).ExecContext(context.Background(), query, args...)
			return err
		}
		err := run(EffectSQL, e.ID)
		switch entered <- e.ID; {
		case strings.HasPrefix(e.ID, "stuck"):
			<-release
			late <- run(EffectSQL, "late")
		case e.ID == "sleeps":
			_ = run(`SELECT pg_sleep(600)`)
		}
		return err
	})
	assert.Equal(t, inbox.Failed, Handle(t, c, Message("stuck", "a")))
	assert.Equal(t, inbox.Failed, Handle(t, c, Message("sleeps", "b")))
	assert.Equal(t, inbox.Processed, Handle(t, c, Message("fine", "c")))
	assert.Equal(t, []string{"sleeps FAILED handler_timeout 1", "stuck FAILED handler_timeout 1"}, db.Strings(ParkedSQL))

	go c.Handle(t.Context(), Message("stuck at the stop", "d")) //nolint:errcheck // It is never settled.
	for <-entered != "stuck at the stop" {                      //nolint:revive // The loop's header does the work.
	}
	stop()
	close(release)
	assert.Error(t, <-late)
	assert.Error(t, <-late)
	assert.Equal(t, []string{"fine"}, db.Effects())
	assert.Equal(t, 3, db.Count("postern.inbox_event"))
}
