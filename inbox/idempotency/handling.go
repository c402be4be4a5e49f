package idempotency

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/postern/postern/internal/cause"
)

// handling is what a request's handler shares with the middleware.
type handling struct {
	tx                   any
	remembered, enqueued atomic.Bool
}

type handlingKey struct{}

// newHandling also returns the handler's context.
func newHandling[Tx any](ctx context.Context, native Tx) (context.Context, *handling) {
	h := new(handling)
	ctx = cause.WithEnqueued(context.WithValue(ctx, handlingKey{}, h), &h.enqueued)
	h.tx = lend(ctx, native)
	return ctx, h
}

// TxFrom returns the transaction of a request that a [Middleware] guards. The
// handler must not end it. ok is false outside such a request, or if Tx is not
// the middleware's type.
func TxFrom[Tx any](ctx context.Context) (tx Tx, ok bool) {
	if h, guarded := ctx.Value(handlingKey{}).(*handling); guarded {
		tx, ok = h.tx.(Tx)
	}
	return tx, ok
}

// Remember makes a refusal final. If the handler answers 400 to 499, the
// [Middleware] treats that as it does a success: the handler's writes and events
// commit, and a repeat gets the same response. Without it they are rolled back.
//
// Call it with the request's context, at any time before the handler returns. A
// status of 500 or above, a panic and a failed statement still roll everything back.
//
// Outside a guarded request it does nothing, and returns false.
func Remember(ctx context.Context) (ok bool) {
	h, ok := ctx.Value(handlingKey{}).(*handling)
	if ok {
		h.remembered.Store(true)
	}
	return ok
}

// commits reports whether an answer is one to keep.
func (h *handling) commits(status int) bool {
	return status < http.StatusBadRequest || status < http.StatusInternalServerError && h.remembered.Load()
}

// refusal is a kind of answer. Both parts are the application's, so there are few.
type refusal struct {
	pattern string
	status  int
}

// warnOfLostEvents speaks once for each kind of refusal, since the rollback may be meant.
func (m *middleware[Tx]) warnOfLostEvents(r *http.Request, h *handling, status int) {
	if status >= http.StatusInternalServerError || !h.enqueued.Load() {
		return
	}
	if _, warned := m.warned.LoadOrStore(refusal{r.Pattern, status}, true); !warned {
		m.Logger.WarnContext(r.Context(), "idempotent request enqueued events and was then refused, which rolls its transaction back; "+
			"to keep them, call idempotency.Remember", "pattern", r.Pattern, "status", status)
	}
}
