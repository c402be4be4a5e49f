package idempotency_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// Each command hides its statements' errors, and its caller tries to commit whatever Do says.
func TestALateGuardKeepsEffectAndRecordTogether(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t), t.Context()
	pool := openPool(t, f.url+"&default_query_exec_mode=describe_exec") // It prepares under each statement's role.
	const role = `SELECT set_config('role', 'pg_monitor', true)`
	send := func(statements ...string) func(pgx.Tx, *pgx.Conn) {
		return func(tx pgx.Tx, _ *pgx.Conn) {
			for _, sql := range statements {
				_, _ = tx.Exec(ctx, sql)
			}
		}
	}
	nested := func(failure error, then ...string) func(pgx.Tx, *pgx.Conn) {
		return func(tx pgx.Tx, _ *pgx.Conn) {
			_, _ = f.store.Do(ctx, core.Pgx(tx), idempotency.Command{Scope: "inner", Key: core.NewID(), Type: "Pay"}, func(context.Context) ([]byte, error) {
				send("SET LOCAL lock_timeout = 1000")(tx, nil)
				return nil, failure
			})
			send(then...)(tx, nil)
		}
	}
	for name, tt := range map[string]struct {
		then          func(pgx.Tx, *pgx.Conn)
		held, commits bool
	}{
		"plain":                 {then: send(), commits: true},
		"role":                  {then: send(role), commits: true},
		"role, then savepoint":  {then: send(role, "SAVEPOINT s", "SELECT 1/0", "ROLLBACK TO s"), commits: true},
		"role, then commit":     {then: send(role, "COMMIT")},
		"error":                 {then: send("SELECT 1/0")},
		"error, then rollback":  {then: send("SELECT 1/0", "ROLLBACK TO postern_command")},
		"removes its record":    {then: send(`DELETE FROM "Odd ""name's"" $$".idempotency_record WHERE status = 'IN_PROGRESS'`)},
		"rollback":              {then: func(tx pgx.Tx, _ *pgx.Conn) { _ = tx.Rollback(ctx) }},
		"commit through Conn":   {then: func(tx pgx.Tx, _ *pgx.Conn) { _, _ = tx.Conn().Exec(ctx, "COMMIT") }},
		"commit on a held conn": {then: func(_ pgx.Tx, conn *pgx.Conn) { _, _ = conn.Exec(ctx, "COMMIT") }, held: true},
		"held":                  {then: send(), held: true, commits: true},
		"nested":                {then: nested(nil), commits: true},
		"nested fails":          {then: nested(assert.AnError), commits: true},
		"nested, then commit":   {then: nested(assert.AnError, "COMMIT")},
	} {
		var conn *pgx.Conn
		command := func(tx pgx.Tx) error {
			response := []byte("done")
			defer clear(response)
			_, _ = f.store.Do(ctx, core.Pgx(tx), idempotency.Command{Scope: "ann", Key: name, Type: "Pay"}, func(ctx context.Context) ([]byte, error) {
				defer tt.then(tx, conn)
				return idempotencytest.Effect(core.Pgx(tx), name, response, nil)(ctx)
			})
			return nil
		}
		if tt.held {
			_ = pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error { conn = c.Conn(); return core.BeginFunc(ctx, c, command) })
		} else {
			_ = core.BeginFunc(ctx, pool, command)
		}
		assert.Equal(t, tt.commits, f.effects(name) == 1, name)
		assert.Equal(t, map[bool]string{true: "done", false: "no record"}[tt.commits], testenv.Value[string](t, f.url, `SELECT coalesce(
			(SELECT status FROM "Odd ""name's"" $$".idempotency_record WHERE idempotency_key = $1 AND status <> 'COMPLETED'),
			(SELECT encode(response, 'escape') FROM "Odd ""name's"" $$".idempotency_record WHERE idempotency_key = $1), 'no record')`, name), name)
	}
}

func TestMiddlewareOnAPgxPool(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	outbox, err := core.NewWriter(core.WriterConfig{Source: "test", Schema: schema, Routes: []core.Route{{Name: "all"}}})
	require.NoError(t, err)
	h := guarded(f, idempotency.Pgx(openPool(t, f.url)), idempotency.HTTPConfig{KeyOptional: true}, func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		tx, _ := idempotency.TxFrom[pgx.Tx](ctx)
		switch r.URL.Path {
		case "/commit":
			_ = tx.Commit(ctx)
		case "/rollback":
			_, _ = tx.Exec(ctx, "ROLLBACK")
			w.WriteHeader(http.StatusPaymentRequired)
		case "/declined":
			w.WriteHeader(http.StatusPaymentRequired)
		case "/duplicate":
			e := core.Event{ID: core.NewID(), Type: "T"}
			if !errors.Is(outbox.Enqueue(ctx, core.Pgx(tx), e, e), core.ErrDuplicate) {
				w.WriteHeader(http.StatusTeapot)
			}
		default:
			echo(w, r)
		}
	})
	for path, want := range map[string]struct{ status, effects int }{
		"/pay": {201, 2}, "/duplicate": {200, 2}, "/declined": {402, 0}, "/commit": {500, 0}, "/rollback": {500, 0},
	} {
		for _, key := range []string{"", path, path} {
			assert.Equal(t, want.status, post(h, "ann", key, path, "body").Code, path)
		}
		assert.Equal(t, want.effects, f.effects(path), path)
	}
	assert.Equal(t, "body", post(h, "ann", "/pay", "/pay", "body").Body.String())
	assert.Equal(t, 422, post(h, "ann", "/pay", "/pay", "other").Code)
}
