package idempotencytest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// HTTPConfig has one caller, whose key is optional.
func HTTPConfig(t *testing.T) idempotency.HTTPConfig {
	return idempotency.HTTPConfig{Scope: func(*http.Request) string { return "ann" }, KeyOptional: true, Logger: testenv.Logger(t)}
}

// Post sends a request with a key, unless that is empty. A panic gives the status 0.
func Post(h http.Handler, key string) (w *httptest.ResponseRecorder) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/pay", nil) //nolint:noctx // It goes to no server.
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	defer func() {
		if recover() != nil {
			w.Code = 0
		}
	}()
	h.ServeHTTP(w, r)
	return w
}

// Refusals checks which answers a middleware made with [HTTPConfig] keeps, with the
// event that their handler enqueued.
func Refusals[Tx any](t *testing.T, db *pgxpool.Pool, once func(http.Handler) http.Handler, adapt func(Tx) core.Tx) {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "all"}}})
	require.NoError(t, err)
	for name, tt := range map[string]struct {
		remember     bool
		then         []string
		status, want int // A status of 0 is a panic.
		kept         bool
	}{
		"success":             {status: 201, want: 201, kept: true},
		"refusal":             {status: 402, want: 402},
		"remembered success":  {remember: true, status: 201, want: 201, kept: true},
		"remembered refusal":  {remember: true, status: 402, want: 402, kept: true},
		"the last refusal":    {remember: true, status: 499, want: 499, kept: true},
		"failure":             {remember: true, status: 500, want: 500},
		"panic":               {remember: true},
		"aborted":             {remember: true, then: []string{"SELECT 1/0"}, status: 402, want: 503},
		"aborted to a marker": {remember: true, then: []string{"SAVEPOINT s", "SELECT 1/0", "ROLLBACK TO s"}, status: 402, want: 402, kept: true},
		"rolled back":         {remember: true, then: []string{"ROLLBACK"}, status: 402, want: 500},
		"committed":           {remember: true, then: []string{"COMMIT"}, status: 402, want: 500},
	} {
		key, runs := core.NewID(), 0
		h := once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx := r.Context()
			tx, _ := idempotency.TxFrom[Tx](ctx)
			assert.NoError(t, outbox.Enqueue(ctx, adapt(tx), core.Event{Type: "PaymentDeclined", AggregateID: key}), name)
			for _, statement := range tt.then {
				_, _ = adapt(tx).ExecContext(ctx, statement)
			}
			runs++
			if tt.remember {
				defer func() { assert.True(t, idempotency.Remember(ctx)) }()
			}
			http.Error(w, fmt.Sprint("run ", runs), tt.status)
		}))
		keyless, first, repeat := Post(h, ""), Post(h, key), Post(h, key)
		assert.Equal(t, []int{tt.want, tt.want, tt.want}, []int{keyless.Code, first.Code, repeat.Code}, name)
		assert.Equal(t, tt.kept, repeat.Header().Get("Idempotent-Replayed") == "true", name)
		var events int
		require.NoError(t, db.QueryRow(t.Context(), `SELECT count(*) FROM postern.outbox_event WHERE aggregate_id = $1`, key).Scan(&events))
		if tt.kept {
			assert.Equal(t, 2, events, name)
			assert.Equal(t, "run 2\n", repeat.Body.String(), name)
		} else {
			assert.Zero(t, events, name)
			assert.Equal(t, 3, runs, name)
		}
	}
}
