package inbox

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
)

var (
	errHookMisuse = &core.Failure{Kind: core.KindRetryable, Code: "hook_misuse",
		Err: errors.New("Hooks.Handle must call next once, and wait for it")}
	errGoexit = &core.Failure{Kind: core.KindRetryable, Code: "panic",
		Err: errors.New("the handler called runtime.Goexit")}
)

// invoke calls the handler. One that ends after its deadline has failed, whatever it
// says: the driver has refused its last statements without aborting the transaction.
func (r *run) invoke(ctx context.Context, tx *transaction, t *task) error {
	err := r.throughHook(ctx, tx, t)
	if (err == nil || core.IsSkip(err)) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// throughHook calls the handler, through the hook if there is one. A hook can fail a
// message, or skip it unhandled, but cannot turn the handler's failure into success.
func (r *run) throughHook(ctx context.Context, tx *transaction, t *task) error {
	hook := r.cfg.Hooks.Handle
	if hook == nil {
		return r.protect(t, func() error { return tx.handle(ctx, t.event) })
	}
	var (
		running sync.Mutex // held while the handler has tx
		calls   int
		result  error
	)
	next := func(ctx context.Context) error {
		running.Lock()
		defer running.Unlock()
		if calls++; calls > 1 {
			return errHookMisuse
		}
		result = errGoexit
		result = r.protect(t, func() error { return tx.handle(ctx, t.event) })
		return result
	}
	err := r.protect(t, func() error { return hook(ctx, r.handling(t), next) })

	running.Lock()
	defer running.Unlock()
	called := calls > 0
	calls++ // Any later call is one too many.
	switch {
	case err != nil && !core.IsSkip(err), err != nil && !called:
		return err
	case !called:
		return errHookMisuse
	}
	return result
}

func (r *run) protect(t *task, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &core.Failure{Kind: core.KindRetryable, Code: "panic", Err: errors.New(text.Panic(value))}
			r.logger(t).Error("inbox handler panicked", "reason", err, "stack", string(debug.Stack()))
		}
	}()
	return fn()
}
