package idempotency_test

import (
	"context"
	"database/sql"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestACommandCannotHalfSucceed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for driver, begin := range map[string]idempotencytest.Beginner{
		"pgx": viaPgx(openPool(t, f.url)), "piped": viaPipe(openPool(t, f.url)), "lib/pq": viaSQL(testenv.Open(t, "postgres", f.url)),
	} {
		for _, step := range []string{"Commit", "COMMIT AND CHAIN", "SET CONSTRAINTS ALL IMMEDIATE; END", "ROLLBACK; BEGIN"} {
			name := driver + step
			c := idempotency.Command{Scope: "ann", Key: name, Type: "Pay"}
			tx, commit := begin(t)
			_, err := f.store.Do(t.Context(), tx, c, func(ctx context.Context) ([]byte, error) {
				_, err := idempotencytest.Effect(tx, name, nil, nil)(ctx)
				if step == "Commit" {
					_ = commit()
				} else {
					_, _ = tx.ExecContext(ctx, step)
				}
				return nil, err
			})
			require.ErrorContains(t, err, "its transaction", name)
			assert.Error(t, commit(), name)
			assert.Zero(t, f.effects(name), name)

			// The key is free, and the command's role neither stops its record nor is lost.
			tx, commit = begin(t)
			_, err = f.store.Do(t.Context(), tx, c, func(ctx context.Context) ([]byte, error) {
				_, err := tx.ExecContext(ctx, `INSERT INTO effect VALUES ('`+name+`'); SET LOCAL ROLE pg_monitor`)
				return nil, err
			})
			require.NoError(t, err, name)
			var role string
			require.NoError(t, pg.QueryRow(t.Context(), tx, `SELECT current_user::text`).Scan(&role))
			assert.Equal(t, "pg_monitor", role)
			require.NoError(t, commit())
			assert.Equal(t, 1, f.effects(name), name)
		}
	}
}

func TestARequestsHandlerCannotCommit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	h := guarded(f, f.beginSQL, idempotency.HTTPConfig{KeyOptional: true}, func(w http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom[*sql.Tx](r.Context())
		if r.URL.Path == "/commit" {
			_ = tx.Commit()
			return
		}
		_, _ = tx.ExecContext(r.Context(), "ROLLBACK")
		w.WriteHeader(http.StatusPaymentRequired)
	})
	for _, path := range []string{"/commit", "/rollback"} {
		for _, key := range []string{"", "k"} {
			assert.Equal(t, 500, post(h, "ann", key, path, "").Code, path)
			assert.Zero(t, f.effects(path), path)
		}
	}
}
