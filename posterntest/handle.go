package posterntest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/ops"
)

// own names the test's consumers, its events' source and its requests' scope.
const own = "posterntest"

// Handle calls a handler in a real consumer's transaction, and returns what it
// enqueued. If the handler fails, nothing is committed and Handle returns its error.
// [inbox.ErrSkip] is returned too, with what was committed. pool is such as inbox.Pgx(db.Pool).
//
// The event gets the defaults that a Writer gives it. Each call has a consumer of its
// own, so no event is a duplicate; [DB.Deliver] uses yours.
func Handle[Tx any](db *DB, pool inbox.Database[Tx], handler inbox.Handler[Tx], e core.Event) (Enqueued, error) {
	db.t.Helper()
	if handler == nil {
		db.t.Fatalf("posterntest: the handler is nil")
	}
	db.handlers++
	var returned atomic.Pointer[error]
	consumer, err := inbox.New(pool, inbox.Config{
		Name: own + "/" + strconv.Itoa(db.handlers), Schema: db.cfg.Schema, Workers: 1, Timeout: db.cfg.Timeout, Logger: db.logger(),
	}, func(ctx context.Context, tx Tx, e core.Event) error {
		if last := returned.Swap(new(errUnfinished)); last != nil && errors.Is(*last, errUnfinished) {
			return core.Permanent(errUnfinished)
		}
		err := handler(ctx, tx, e)
		if returned.Store(&err); err == nil || core.IsSkip(err) {
			return err
		}
		return core.Permanent(errors.New("the handler failed"))
	})
	db.must(err)
	before := db.head()
	outcome, err := db.hand(consumer, db.message(e))
	if err != nil {
		return nil, err
	}
	if handlerErr := returned.Load(); handlerErr != nil {
		err = *handlerErr
	}
	if outcome == inbox.Processed || outcome == inbox.Skipped {
		return db.enqueuedAfter(before), err
	}
	parked := ops.Filter{Consumer: consumer.Name()}
	if failed := db.list(parked); len(failed) > 0 && (err == nil || core.IsSkip(err)) {
		err = fmt.Errorf("posterntest: the handler returned no error, but failed: %s", failed[0].ErrorMessage)
	}
	_, discardErr := db.ops.Discard(db.t.Context(), change(parked))
	db.must(discardErr)
	return db.enqueuedAfter(before), err
}

var errUnfinished = errors.New("posterntest: the handler panicked or did not return; the test's log has more")

// Serve calls an HTTP handler behind the real [idempotency.Middleware], and returns the
// response and what was committed to the outbox. begin is as for the middleware, such as
// idempotency.Pgx(db.Pool). A request without an Idempotency-Key gets a new one, and all
// requests have one scope.
func Serve[Tx any](db *DB, begin func(context.Context) (Tx, error), handler http.Handler, r *http.Request) (*httptest.ResponseRecorder, Enqueued) {
	db.t.Helper()
	store, err := idempotency.New(idempotency.Config{Schema: db.cfg.Schema})
	db.must(err)
	once, err := idempotency.Middleware(store, begin, idempotency.HTTPConfig{Scope: func(*http.Request) string { return own }, Logger: db.logger()})
	db.must(err)
	r = r.Clone(r.Context())
	r.Header.Set("Idempotency-Key", cmp.Or(r.Header.Get("Idempotency-Key"), core.NewID()))
	before, response := db.head(), httptest.NewRecorder()
	once(handler).ServeHTTP(response, r)
	return response, db.enqueuedAfter(before)
}

func (db *DB) logger() *slog.Logger { return slog.New(slog.NewTextHandler(db.t.Output(), nil)) }
