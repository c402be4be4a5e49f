package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/transporttest"
)

func sendMail(context.Context, string, []byte) error { return nil }

func ExampleSend() {
	route := core.Route{Name: "mail", Transport: core.Send(func(ctx context.Context, m *core.Message) error {
		return sendMail(ctx, m.ID, m.Payload)
	})}
	fmt.Println(core.TraitsOf(route.Transport).BatchSize)
	// Output: 1
}

// The suite counts goroutines, so this is not parallel.
func TestSendConforms(t *testing.T) {
	transporttest.Run(t, func(*testing.T) transporttest.Destination {
		var (
			mu            sync.Mutex
			received      []transporttest.Delivery
			refusals      sync.Map
			down, stalled atomic.Bool
		)
		fault := func(on *atomic.Bool) func() func() {
			return func() func() { on.Store(true); return func() { on.Store(false) } }
		}
		refuse := map[core.FailureKind]func(*core.Message){}
		for _, kind := range []core.FailureKind{core.KindPlain, core.KindRetryable, core.KindPermanent, core.KindDeferred, core.KindUnavailable} {
			refuse[kind] = func(m *core.Message) { refusals.Store(m.ID, &core.Failure{Kind: kind, Until: time.Now()}) }
		}
		return transporttest.Destination{
			Transport: core.Send(func(ctx context.Context, m *core.Message) error {
				if err, refused := refusals.Load(m.ID); refused {
					return err.(error)
				} else if down.Load() {
					return errors.New("down")
				} else if stalled.Load() {
					<-ctx.Done()
					return ctx.Err()
				}
				mu.Lock()
				defer mu.Unlock()
				received = append(received, transporttest.Delivery{ID: m.ID, Payload: m.Payload, ContentType: m.ContentType, Headers: m.Headers})
				return nil
			}),
			Received: func() []transporttest.Delivery {
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(received)
			},
			Refuse: refuse, Interrupt: fault(&down), Stall: fault(&stalled),
		}
	})
}
