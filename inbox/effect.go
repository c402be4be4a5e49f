package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/pg/txpool"
)

// Effect is a handler in two halves: a call to the outside, and a transaction that
// records its result. R is that result.
type Effect[Tx, R any] struct {
	// Call acts on the outside, with no transaction open and no connection held. It may
	// run more than once for an event, always with the same key: a UUID, which the other
	// side must use to do the work once and to repeat its answer.
	//
	// Return [core.Permanent] for a refusal. Other errors are as a [Handler]'s, but each
	// call is an attempt. After [ErrSkip] neither Record nor GiveUp runs, unless an earlier
	// call has failed: that may have had its effect, and so GiveUp does.
	Call func(ctx context.Context, key string, e core.Event) (R, error)
	// Record commits once, as a [Handler] does, and may share its transaction with other
	// events' (see [Config.BatchSize]). If it keeps failing, each attempt calls again for
	// the result. The event is then never given up.
	Record func(ctx context.Context, tx Tx, e core.Event, result R) error
	// GiveUp commits once in place of Record, when Call has been refused or has used up
	// Retry.MaxAttempts. It is retried until it succeeds or fails permanently, with no
	// further call. Without it, the message is DEAD.
	//
	// cause is made from what is stored, so that it is the same after a restart: a
	// [core.Failure] with the code and the text of Call's last error. It matches
	// [ErrOutcomeUnknown] unless the very first call was refused.
	GiveUp func(ctx context.Context, tx Tx, e core.Event, cause error) error

	// Limit bounds the calls of all instances together, and LaneLimit those for each topic
	// and tenant. Without a Limit.Concurrency, each instance makes up to 100 at once.
	Limit, LaneLimit core.Limit
}

// ErrOutcomeUnknown matches the cause that GiveUp gets if a call may have had its effect: the
// attempts ran out, or the refusal followed a call that failed in any way or was cut off.
// Have the other side undo or look up the [EffectKey].
var ErrOutcomeUnknown = errors.New("postern: inbox: the outcome of the call is unknown")

// effect is an [Effect] without its types. Record and GiveUp are the consumer's handler.
type effect struct {
	call        func(ctx context.Context, key string, e core.Event) (result any, err error)
	givesUp     bool
	total, lane lanes.Limit
}

// NewEffect is [New] for an [Effect]. The consumer stores each message as HELD and
// acknowledges it at once, and any of its instances then makes the call.
// [Config.Timeout] is the deadline of each of the three functions.
func NewEffect[Tx, R any](db Database[Tx], cfg Config, e Effect[Tx, R]) (*Consumer, error) {
	total, lane := lanes.Limit(e.Limit), lanes.Limit(e.LaneLimit)
	err := cmp.Or(total.Validate("Limit"), lane.Validate("LaneLimit"))
	if e.Call == nil {
		err = errors.New("Call is nil")
	} else if e.Record == nil {
		err = errors.New("Record is nil")
	}
	if err != nil {
		return nil, fmt.Errorf("postern: inbox.Effect: %w", err)
	}
	c, err := newConsumer(db, cfg.withDefaults(true), false, func(ctx context.Context, tx Tx, tasks []*task) error {
		t := tasks[0]
		ctx = context.WithValue(ctx, effectKey{}, t.call.key)
		tx = txpool.Pool[Tx](db).Lend(ctx, tx) // GORM's carries the context, and so the key.
		if t.call.step == StepGiveUp {
			return e.GiveUp(ctx, tx, t.lend(), t.call.cause())
		}
		result, _ := t.call.result.(R) // This fails only for a nil interface.
		return e.Record(ctx, tx, t.lend(), result)
	})
	if err != nil {
		return nil, err
	}
	c.effect = &effect{
		call:    func(ctx context.Context, key string, event core.Event) (any, error) { return e.Call(ctx, key, event) },
		givesUp: e.GiveUp != nil, total: total, lane: lane,
	}
	return c, nil
}

type effectKey struct{}

// EffectKey returns, in any function of an [Effect], the key that Call is given for the event.
func EffectKey(ctx context.Context) string {
	key, _ := ctx.Value(effectKey{}).(string)
	return key
}
