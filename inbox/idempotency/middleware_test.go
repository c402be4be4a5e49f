package idempotency_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func byUser(r *http.Request) string { return r.Header.Get("User") }

func post(h http.Handler, user, key, target, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	r.Header.Set("User", user)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if key != "" {
		r.Header["Idempotency-Key"] = strings.Split(key, "\n")
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// guarded leaves an effect named by the path, then calls next.
func guarded[Tx any](f *fixture, begin func(context.Context) (Tx, error), cfg idempotency.HTTPConfig, next http.HandlerFunc) http.Handler {
	cfg.Scope, cfg.Logger = byUser, testenv.Logger(f.t)
	middleware, err := idempotency.Middleware(f.store, begin, cfg)
	require.NoError(f.t, err)
	return middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if native, ok := idempotency.TxFrom[Tx](r.Context()); ok {
			tx, ok := any(native).(core.Tx)
			if !ok {
				tx = core.Pgx(any(native).(pgx.Tx))
			}
			_, err := idempotencytest.Effect(tx, r.URL.Path, nil, nil)(r.Context())
			assert.NoError(f.t, err)
		}
		next(w, r)
	}))
}

func (f *fixture) beginSQL(ctx context.Context) (*sql.Tx, error) { return f.db.BeginTx(ctx, nil) }

func echo(w http.ResponseWriter, r *http.Request) {
	w.Header()["X-Order"] = []string{byUser(r), "a&b=\xff"}
	w.Header().Add("Set-Cookie", "session=secret")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.Copy(w, r.Body)
}

func TestRepeatGetsItsOwnCallersResponse(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	beginSQLX := func(ctx context.Context) (*sqlx.Tx, error) { return sqlx.NewDb(f.db, "pgx").BeginTxx(ctx, nil) }
	bouncer := openPool(t, testenv.ViaPgBouncer(t, f.url)+"&default_query_exec_mode=exec")
	for path, inner := range map[string]http.Handler{
		"/sql":  guarded(f, f.beginSQL, idempotency.HTTPConfig{}, echo),
		"/sqlx": guarded(f, beginSQLX, idempotency.HTTPConfig{}, echo),
		"/pgx":  guarded(f, bouncer.Begin, idempotency.HTTPConfig{}, echo),
	} {
		requests := 0
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests++
			w.Header().Set("Request-Id", strconv.Itoa(requests))
			inner.ServeHTTP(w, r)
		})
		first := post(h, "ann", path, path, "\x00body")
		assert.Equal(t, http.Header{"Request-Id": {"1"}, "X-Order": {"ann", "a&b=\xff"}, "Set-Cookie": {"session=secret"}}, first.Header())
		repeat := post(h, "ann", `"`+path+`"`, path, "\x00body")
		assert.Equal(t, http.Header{"Request-Id": {"2"}, "X-Order": {"ann", "a&b=\xff"}, "Idempotent-Replayed": {"true"}}, repeat.Header())
		for _, w := range []*httptest.ResponseRecorder{first, repeat} {
			assert.Equal(t, http.StatusCreated, w.Code)
			assert.Equal(t, "\x00body", w.Body.String())
		}
		assert.Equal(t, 422, post(h, "ann", path, path, "other").Code)
		assert.Equal(t, 422, post(h, "ann", path, path+"?a=1", "\x00body").Code)
		assert.Equal(t, 422, post(h, "ann", path, "/other", "\x00body").Code)
		assert.Equal(t, 1, f.effects(path))

		assert.Equal(t, "bob", post(h, "bob", path, path, "\x00body").Header().Get("X-Order"))
		assert.Equal(t, 2, f.effects(path))
	}
}

func TestOuterHandlersHideNoDifference(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	inner := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, echo)
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		http.StripPrefix(r.URL.Path[:2], inner).ServeHTTP(w, r)
	})
	assert.Equal(t, 201, post(h, "ann", "k", "/a/pay", "amount=1").Code)
	assert.Equal(t, 201, post(h, "ann", "k", "/a/pay", "amount=1").Code)
	assert.Equal(t, 422, post(h, "ann", "k", "/a/pay", "amount=2").Code)
	assert.Equal(t, 422, post(h, "ann", "k", "/b/pay", "amount=1").Code)

	parsedUpload := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.MultipartForm = &multipart.Form{File: map[string][]*multipart.FileHeader{"invoice": {{}}}}
		inner.ServeHTTP(w, r)
	})
	assert.Equal(t, 500, post(parsedUpload, "ann", "upload", "/pay", "").Code)
}

func TestBadRequestsNeverReachTheHandler(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	h := guarded(f, f.beginSQL, idempotency.HTTPConfig{MaxBodyBytes: 4}, echo)
	for _, tt := range []struct {
		user, key, body string
		want            int
	}{
		{"", "k", "", 401},
		{strings.Repeat("u", 256), "k", "", 500},
		{"ann", "k", "12345", 413},
		{"ann", "", "", 400},
		{"ann", " ", "", 400},
		{"ann", `""`, "", 400},
		{"ann", `"open`, "", 400},
		{"ann", "a\nb", "", 400},
		{"ann", "a,b", "", 400},
		{"ann", "é", "", 400},
		{"ann", strings.Repeat("k", 256), "", 400},
	} {
		w := post(h, tt.user, tt.key, "/pay", tt.body)
		assert.Equal(t, tt.want, w.Code, "%+v", tt)
		assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
		assert.Contains(t, w.Body.String(), fmt.Sprintf(`"status":%d`, tt.want))
	}
	get := httptest.NewRecorder()
	h.ServeHTTP(get, httptest.NewRequest(http.MethodGet, "/pay", nil))
	assert.Equal(t, 201, get.Code)
	assert.Zero(t, f.effects("/pay"))

	optional := guarded(f, f.beginSQL, idempotency.HTTPConfig{KeyOptional: true}, echo)
	for _, key := range []string{"", "", `"a, \"b\""`, `"a, \"b\""`} {
		assert.Equal(t, 201, post(optional, "ann", key, "/pay", "").Code)
	}
	assert.Equal(t, 3, f.effects("/pay"))
}

func TestFailedRequestCanBeSentAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	testenv.Exec(t, f.url, `CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	works := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, echo)
	for path, tt := range map[string]struct {
		handler http.HandlerFunc
		want    int
	}{
		"/refused": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(402) }, 402},
		"/broken":  {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(103); w.WriteHeader(500) }, 500},
		"/huge":    {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 8<<20+1)) }, 500},
		"/panic":   {func(http.ResponseWriter, *http.Request) { panic("bug") }, 0},
		"/commit": {func(w http.ResponseWriter, r *http.Request) {
			tx, _ := idempotency.TxFrom[*sql.Tx](r.Context())
			_, err := tx.Exec(`INSERT INTO late VALUES (1), (1)`)
			assert.NoError(t, err)
			echo(w, r)
		}, 503},
	} {
		fails := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, tt.handler)
		if tt.want == 0 {
			assert.Panics(t, func() { post(fails, "ann", path, path, "") })
		} else {
			w := post(fails, "ann", path, path, "")
			assert.Equal(t, tt.want, w.Code, path)
			assert.Empty(t, w.Header().Get("X-Order"))
		}
		assert.Zero(t, f.effects(path), path)
		assert.Equal(t, 201, post(works, "ann", path, path, "").Code, path)
		assert.Equal(t, 1, f.effects(path), path)
	}
}

func TestRepeatOfARunningRequestIsAConflict(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.db.SetMaxOpenConns(8)
	other := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, echo)
	running := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, func(http.ResponseWriter, *http.Request) {
		assert.Equal(t, 409, post(other, "ann", "k", "/pay", "").Code)
		assert.Equal(t, 201, post(other, "bob", "k", "/bob", "").Code)
	})
	assert.Equal(t, 200, post(running, "ann", "k", "/pay", "").Code)

	var runs atomic.Int32
	counted := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, func(http.ResponseWriter, *http.Request) { runs.Add(1) })
	var storm sync.WaitGroup
	for i := range 100 {
		storm.Go(func() { assert.Equal(t, 200, post(counted, "ann", "k", "/pay", "").Code) })
		storm.Go(func() {
			assert.Contains(t, []int{200, 409}, post(counted, "ann", strconv.Itoa(i/10), "/storm", "").Code)
		})
	}
	storm.Wait()
	assert.EqualValues(t, 10, runs.Load())
	assert.Equal(t, 10, f.effects("/storm"))
}

func TestMiddlewareRefusesAnUnsafeSetUp(t *testing.T) {
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	_, err = idempotency.Middleware(store, new(fixture).beginSQL, idempotency.HTTPConfig{})
	require.ErrorContains(t, err, "Scope is nil")
	_, err = idempotency.Middleware(store, new(sql.DB).Conn, idempotency.HTTPConfig{Scope: byUser})
	require.ErrorContains(t, err, "begin returns a *sql.Conn")
}
