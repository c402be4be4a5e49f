package idempotency_test

import (
	"bytes"
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestARememberedRefusalIsKeptWithItsEvent(t *testing.T) {
	t.Parallel()
	db := outboxtest.New(t)
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	cfg := idempotencytest.HTTPConfig(t)
	t.Run("lib/pq", func(t *testing.T) {
		pool := testenv.Open(t, "postgres", db.URL)
		once, err := idempotency.Middleware(store, func(ctx context.Context) (*sql.Tx, error) { return pool.BeginTx(ctx, nil) }, cfg)
		require.NoError(t, err)
		idempotencytest.Refusals(t, db.Pool, once, func(tx *sql.Tx) core.Tx { return tx })
	})
	for name, begin := range map[string]func(context.Context) (pgx.Tx, error){"pgx": db.Pool.Begin, "piped": idempotency.Pgx(db.Pool)} {
		t.Run(name, func(t *testing.T) {
			once, err := idempotency.Middleware(store, begin, cfg)
			require.NoError(t, err)
			idempotencytest.Refusals(t, db.Pool, once, core.Pgx)
		})
	}

	t.Run("without it, the log says once what was lost", func(t *testing.T) {
		var log bytes.Buffer
		once, err := idempotency.Middleware(store, idempotency.Pgx(db.Pool), idempotency.HTTPConfig{Scope: byUser, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		outbox, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "all"}}})
		require.NoError(t, err)
		mux, e := http.NewServeMux(), core.Event{ID: "once", Type: "T"}
		for path, tt := range map[string]struct {
			events []core.Event
			status int
		}{"lost": {[]core.Event{e}, 402}, "none": {nil, 402}, "duplicate": {[]core.Event{e, e}, 409}, "broken": {[]core.Event{e}, 500}} {
			mux.HandleFunc("/"+path+"/{id}", func(w http.ResponseWriter, r *http.Request) {
				tx, _ := idempotency.TxFrom[pgx.Tx](r.Context())
				_ = outbox.Enqueue(r.Context(), core.Pgx(tx), tt.events...)
				w.WriteHeader(tt.status)
			})
		}
		h := once(mux)
		for _, path := range []string{"/none/1", "/duplicate/1", "/broken/1", "/lost/1", "/lost/2"} {
			post(h, "ann", "k", path, "")
		}
		assert.Equal(t, 1, strings.Count(log.String(), "\n"))
		assert.Contains(t, log.String(), `call idempotency.Remember" pattern=/lost/{id} status=402`)
	})
	assert.False(t, idempotency.Remember(t.Context()))
}
