package inbox

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/text"
)

var (
	errHookMisuse = &core.Failure{Kind: core.KindRetryable, Code: "hook_misuse",
		Err: errors.New("Hooks.Handle or HandleBatch must call next once, and wait for it")}
	errGoexit = &core.Failure{Kind: core.KindRetryable, Code: codePanic,
		Err: errors.New("the handler called runtime.Goexit")}
)

const codeTimeout, codePanic, codeCrash = "handler_timeout", "panic", "crash"

// call runs the handler on a message, unless the transaction gathers them.
func (r *run) call(tx *transaction, t *task) (Outcome, error) {
	if err := r.seed(tx, t); err != nil {
		return "", err
	}
	if t.admitted = true; tx.gathers {
		tx.gathered = append(tx.gathered, t)
		return Processed, nil
	}
	return r.callWith(tx, []*task{t})
}

// callWith makes one call of the handler. Only a batch handler is given several messages.
func (r *run) callWith(tx *transaction, tasks []*task) (Outcome, error) {
	if err := r.guard(tx); err != nil {
		return "", err
	}
	tx.noteGuard()
	tx.usesBefore, _ = tx.session.Uses()
	tx.allow(max(r.cfg.Timeout+statementTimeout, r.cfg.Timeout)) // The sum can overflow.
	ctx, cancel := context.WithTimeout(tx.ctx, r.cfg.Timeout)
	defer cancel()
	t := tasks[0]
	if r.takesBatches {
		call := &batchCall{run: r, tasks: tasks}
		defer call.end()
		ctx = cause.WithBatch(ctx, call)
	} else {
		followUps := r.followUps(t)
		defer followUps.End()
		ctx = context.WithValue(core.CausedBy(followUps.Begin(ctx), t.event), messageKey{}, &t.message)
	}

	outcome, returned, w, began := Processed, false, t.worker, time.Now()
	w.enter(handlerCall{ctx: ctx, cancel: cancel, tx: tx, tasks: tasks, began: began})
	defer func() {
		if !returned && w.leave() {
			t.exit = &handlerError{task: culprit(tasks, nil), err: errGoexit}
			tx.inspect(t.exit)
		}
	}()
	err := r.invoke(txguard.NewContext(ctx, tx), tx, tasks)
	returned = true
	w.resume()
	took := time.Since(began)
	if err == nil {
		w.job.longestCall = max(w.job.longestCall, took)
	}
	each := max(took/time.Duration(len(tasks)), 1)
	for _, t := range tasks {
		t.took = each
	}
	// Among gathered messages, a skip may not be meant for all, and the order guards
	// have judged the later ones as if it had taken effect.
	if core.IsSkip(err) && !tx.gathers {
		outcome, err = Skipped, r.skip(tx, t)
	}
	if err == nil {
		return outcome, nil
	}
	err = markTimeout(ctx, err)
	return "", &handlerError{task: culprit(tasks, err), err: err, interrupted: errors.Is(ctx.Err(), context.Canceled) && w.interrupted.Load()}
}

// markTimeout classifies a plain error that came after the deadline.
func markTimeout(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && core.Classify(err).Kind == core.KindPlain {
		return &core.Failure{Kind: core.KindRetryable, Code: codeTimeout, Err: err}
	}
	return err
}

// invoke calls the handler. One that ends after its deadline has failed, whatever it
// says: the driver has refused its last statements without aborting the transaction.
func (r *run) invoke(ctx context.Context, tx *transaction, tasks []*task) error {
	err := r.throughHook(ctx, tasks, tx.handle)
	if (err == nil || core.IsSkip(err)) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// throughHook calls the handler, through the hook if there is one. A hook can fail a
// message, or skip it unhandled, but cannot turn the handler's failure into success.
func (r *run) throughHook(ctx context.Context, tasks []*task, handle func(context.Context, []*task) error) error {
	hooks := &r.cfg.Hooks
	if r.takesBatches && hooks.HandleBatch == nil || !r.takesBatches && hooks.Handle == nil {
		return r.protect(tasks, func() error { return handle(ctx, tasks) })
	}
	var (
		running sync.Mutex // held while the handler runs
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
		result = r.protect(tasks, func() error { return handle(ctx, tasks) })
		return result
	}
	err := r.protect(tasks, func() error {
		if !r.takesBatches {
			return hooks.Handle(ctx, r.handling(tasks[0]), next)
		}
		batch := make([]Handling, len(tasks))
		for i, t := range tasks {
			batch[i] = r.handling(t)
		}
		return hooks.HandleBatch(ctx, batch, next)
	})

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

func (r *run) protect(tasks []*task, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &core.Failure{Kind: core.KindRetryable, Code: codePanic, Err: errors.New(text.Panic(value))}
			r.callLogger(tasks).Error("inbox handler panicked", "reason", err, "stack", string(debug.Stack()))
		}
	}()
	return fn()
}
