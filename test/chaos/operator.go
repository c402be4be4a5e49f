package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

var routine = ops.Audit{Actor: "chaos", Reason: "routine"}

// operator repairs events through package ops while the faults go on.
type operator struct {
	*world
	client *ops.Client
	random *rand.Rand
	// retried and replayed count events.
	retried, replayed int64
}

func (w *world) newOperator() *operator {
	_, url := w.database.link("operator")
	client, err := ops.New(url, ops.Config{Timeout: 10 * time.Second})
	testenv.Must(w.t, err)
	w.t.Cleanup(client.Close)
	return &operator{world: w, client: client, random: rand.New(rand.NewPCG(w.seed, 1))}
}

// run retries all dead events, as a hasty operator would, until ctx ends. While replaying lasts, it also sends
// the recent events of a hot key again, which makes duplicates.
func (o *operator) run(ctx, replaying context.Context) {
	for testenv.Sleep(ctx, time.Second) {
		for _, kind := range []ops.Kind{ops.Outbox, ops.Inbox} {
			o.retried += o.repair(ctx, o.client.Retry, ops.Filter{Kind: kind, Statuses: []string{ops.StatusDead}})
		}
		if err := o.review(ctx); err != nil {
			o.t.Logf("operator: %v", err)
		}
		if replaying.Err() == nil && o.random.IntN(2) == 0 {
			recent := ops.Filter{AggregateID: strconv.Itoa(o.random.IntN(hotKeys)), Since: time.Now().Add(-2 * keepOutbox)}
			o.replayed += o.repair(ctx, o.client.Replay, recent)
		}
	}
	o.out.Printf("the operator retried %d events and replayed %d", o.retried, o.replayed)
}

// repair may be failed by a fault, but never made invalid.
func (o *operator) repair(ctx context.Context, do func(context.Context, ops.Change) (ops.Result, error), filter ops.Filter) int64 {
	result, err := do(ctx, ops.Change{
		Filter: filter, Audit: routine, Confirm: func(ops.Result) bool { return true },
	})
	if errors.Is(err, ops.ErrInvalid) {
		o.t.Fatalf("%v", err)
	} else if err != nil {
		o.t.Logf("operator: %v", err)
	}
	return result.Changed
}
