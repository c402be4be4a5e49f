package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/redact"
)

// HTTPConfig configures a [Middleware].
type HTTPConfig struct {
	// Scope names the authenticated caller, in up to 255 bytes. Keys and stored
	// responses belong to one scope, so it must tell apart any two callers that
	// may not see each other's responses: the tenant and the user, say. It is
	// stored as tenant_id, so return no credential. The empty string means
	// unauthenticated, and is answered with 401. Scope is required.
	Scope func(*http.Request) string
	// Tenant names the caller's tenant, so that `postern erase --tenant` finds its
	// responses. Without it, that command may have to ask which scopes are meant.
	Tenant func(*http.Request) string
	// KeyOptional lets a request without the header run, in a transaction but
	// unguarded. By default it is answered with 400.
	KeyOptional bool
	// MaxBodyBytes bounds a request's body, which is read into memory. A larger
	// one is answered with 413. The default is 1 MiB.
	MaxBodyBytes int64
	// Logger receives the cause of each 5xx answer of the middleware's own, and a
	// warning when a refusal rolls events back. The default is slog.Default().
	Logger *slog.Logger
}

// Middleware runs each request once per scope and Idempotency-Key header, in a
// transaction from begin. Tx is *sql.Tx, *sqlx.Tx or pgx.Tx, or that of package gormtx,
// and the handler gets it from [TxFrom]. GET, HEAD, OPTIONS and TRACE pass through
// without one.
//
// The handler's response is held back. A status below 400 is stored, committed
// and then sent. Any other status, or a panic, rolls the transaction back, and
// leaves the key free for another try. To keep a refusal, and the events that
// tell of it, the handler calls [Remember].
//
// A repeat gets the stored response with the header Idempotent-Replayed: true,
// or 409 while the first request is running, or 422 if its method, path, query
// or body differs.
func Middleware[Tx any](s *Store, begin func(context.Context) (Tx, error), cfg HTTPConfig) (func(http.Handler) http.Handler, error) {
	err := checkTxType[Tx]()
	switch {
	case s == nil || begin == nil:
		err = errors.New("the store or the begin function is nil")
	case cfg.Scope == nil:
		err = errors.New("HTTPConfig.Scope is nil; without it, one caller could be given another's response")
	case cfg.MaxBodyBytes < 0:
		err = fmt.Errorf("MaxBodyBytes is %d; it must not be negative", cfg.MaxBodyBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("postern: idempotency.Middleware: %w", err)
	}
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, 1<<20)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return func(next http.Handler) http.Handler {
		return &middleware[Tx]{HTTPConfig: cfg, store: s, begin: begin, next: next}
	}, nil
}

type middleware[Tx any] struct {
	HTTPConfig
	store *Store
	begin func(context.Context) (Tx, error)
	next  http.Handler
	// warned holds each refusal that has been seen to roll events back.
	warned sync.Map
}

func (m *middleware[Tx]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		m.next.ServeHTTP(w, r)
		return
	}
	r = r.WithContext(r.Context()) // A copy, since its body is replaced.
	command, err := m.command(w, r)
	var answer *reply
	if err == nil {
		answer, err = m.run(w, r, command)
	}
	if err != nil {
		p := problemOf(err)
		if p.Status >= http.StatusInternalServerError && r.Context().Err() == nil {
			m.Logger.ErrorContext(r.Context(), "idempotent request failed", "method", r.Method, "error", redact.Text(err))
		}
		p.send(w)
		return
	}
	answer.send(w)
}

// run returns once the transaction has ended, so a slow client holds no lock.
func (m *middleware[Tx]) run(w http.ResponseWriter, r *http.Request, c Command) (*reply, error) {
	ctx := r.Context()
	native, err := m.begin(ctx)
	if err != nil {
		return nil, fmt.Errorf("begin: %w", err)
	}
	tx, commit := adapt(ctx, native)
	defer func() { _ = tx.Rollback() }()

	var stored *inboxdb.Response
	var open *txguard.Guard
	if c.Key == "" {
		open, err = m.store.keyless.Open(ctx, tx)
		err = m.store.schema.Explain(err)
	} else {
		stored, open, err = m.store.claim(ctx, tx, c, yieldToRival)
	}
	switch {
	case pg.SQLState(err) == serializationFailure:
		return nil, ErrInProgress // The rival committed after this snapshot was taken.
	case err != nil:
		return nil, err
	case stored != nil:
		// The commit waits until the synchronous standbys have the first run too.
		if err := commit(); err != nil {
			return nil, fmt.Errorf("commit: %w", err)
		}
		return replay(stored)
	}

	answer := newReply(w.Header())
	handlerCtx, h := newHandling(ctx, native)
	r = r.WithContext(handlerCtx)
	m.next.ServeHTTP(answer, r)
	answer.WriteHeader(http.StatusOK)
	switch {
	case answer.tooLarge:
		return nil, errResponseTooLarge
	case !h.commits(answer.status):
		// The status would tell the client that nothing happened.
		if _, err := open.Reset(ctx, tx); errors.Is(err, txguard.ErrEscaped) {
			return nil, err
		}
		m.warnOfLostEvents(r, h, answer.status)
		return answer, nil
	case c.Key != "":
		err = m.store.complete(ctx, tx, open, c, answer.stored())
	default:
		_, err = tx.ExecContext(ctx, open.CloseSQL())
	}
	if err != nil {
		return nil, txguard.Explain(err)
	}
	if err := commit(); err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	return answer, nil
}

const serializationFailure = "40001"

func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	switch {
	case errors.Is(err, ErrInProgress):
		return &problem{http.StatusConflict, "A request with this Idempotency-Key is still running. Send it again later."}
	case errors.Is(err, ErrConflict):
		return &problem{http.StatusUnprocessableEntity, "This Idempotency-Key was already used for a different request."}
	case errors.Is(err, txguard.ErrEscaped):
		return &problem{http.StatusInternalServerError, "The request may have been carried out in part."}
	case errors.Is(err, txguard.ErrEnded), errors.Is(err, ErrInvalid), errors.Is(err, errResponseTooLarge), errors.Is(err, core.ErrSchema):
		return &problem{http.StatusInternalServerError, "The request could not be carried out."}
	}
	return &problem{http.StatusServiceUnavailable, "The request may not have been carried out. Send it again with the same Idempotency-Key."}
}
