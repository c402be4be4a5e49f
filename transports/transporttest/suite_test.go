package transporttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
)

// memory is a destination and a correct transport to it.
type memory struct {
	mu            sync.Mutex
	received      []Delivery
	down, stalled bool
}

func (d *memory) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := make([]error, len(batch))
	failed := map[string]bool{}
	for i, m := range batch {
		if failed[m.Key] {
			outcomes[i] = errors.New("held")
			continue
		}
		outcomes[i] = d.accept(ctx, m)
		failed[m.Key] = outcomes[i] != nil
	}
	return outcomes
}

func (d *memory) accept(ctx context.Context, m *core.Message) error {
	d.mu.Lock()
	if d.stalled {
		d.mu.Unlock()
		<-ctx.Done()
		return ctx.Err()
	}
	defer d.mu.Unlock()
	if d.down {
		return core.Unavailable(errors.New("down"))
	}
	if kind := m.Headers["refuse"]; kind != "" {
		return &core.Failure{Kind: core.FailureKind(kind), Until: time.Now()}
	}
	headers := map[string]string{}
	maps.Copy(headers, m.Headers)
	for name, value := range m.Attributes {
		headers["CE-"+name] = value
	}
	d.received = append(d.received, Delivery{ID: m.ID, Payload: m.Payload, ContentType: m.ContentType, Headers: headers})
	return nil
}

func (d *memory) toggle(flag *bool) func() func() {
	flip := func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		*flag = !*flag
	}
	return func() func() { flip(); return flip }
}

func (d *memory) through(transport core.Transport) Destination {
	refuse := map[core.FailureKind]func(*core.Message){}
	for _, kind := range []core.FailureKind{core.KindPlain, core.KindRetryable, core.KindPermanent, core.KindDeferred, core.KindUnavailable} {
		refuse[kind] = func(m *core.Message) { m.Headers = map[string]string{"refuse": string(kind)} }
	}
	return Destination{
		Transport: transport, AttributePrefix: "ce-", Refuse: refuse,
		Interrupt: d.toggle(&d.down), Stall: d.toggle(&d.stalled),
		Received: func() []Delivery {
			d.mu.Lock()
			defer d.mu.Unlock()
			return slices.Clone(d.received)
		},
	}
}

type declared struct {
	core.TransportFunc
	traits core.Traits
}

func (d declared) Traits() core.Traits { return d.traits }

func TestCorrectTransportPasses(t *testing.T) {
	t.Parallel()
	for name, traits := range map[string]core.Traits{
		"default": {}, "ordered": {Ordered: true}, "one at a time": {BatchSize: 1, Concurrency: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, func(*testing.T) Destination {
				d := &memory{}
				return d.through(declared{d.Publish, traits})
			})
		})
	}
}

func TestFaultyTransportFails(t *testing.T) {
	t.Parallel()
	type publish func(d *memory, ctx context.Context, batch []*core.Message) []error
	acknowledgeEarly := func(d *memory, ctx context.Context, batch []*core.Message) []error {
		go d.Publish(ctx, batch)
		return make([]error, len(batch))
	}
	sending := func(edit func(*core.Message)) publish {
		return func(d *memory, ctx context.Context, batch []*core.Message) []error {
			for i, m := range batch {
				batch[i] = new(*m)
				edit(batch[i])
			}
			return d.Publish(ctx, batch)
		}
	}
	reporting := func(wrap func(error, *core.Message) error) publish {
		return func(d *memory, ctx context.Context, batch []*core.Message) []error {
			outcomes := d.Publish(ctx, batch)
			for i, err := range outcomes {
				if err != nil {
					outcomes[i] = wrap(err, batch[i])
				}
			}
			return outcomes
		}
	}
	tests := []struct {
		name, check, want string
		publish           publish
	}{
		{"acknowledges early in an outage", "Outage", "acknowledged early", acknowledgeEarly},
		{"acknowledges early in a stall", "Deadline", "acknowledged early", acknowledgeEarly},
		{"reorders", "Order", "out of order", func(d *memory, ctx context.Context, batch []*core.Message) []error {
			slices.Reverse(batch)
			return d.Publish(ctx, batch)
		}},
		{"loses messages", "Content", "never arrived", func(d *memory, ctx context.Context, batch []*core.Message) []error {
			return append(d.Publish(ctx, batch[1:]), nil)
		}},
		{"passes a failed message", "Permanent", "Traits.Ordered", func(d *memory, ctx context.Context, batch []*core.Message) (outcomes []error) {
			for _, m := range batch {
				outcomes = append(outcomes, d.accept(ctx, m))
			}
			return outcomes
		}},
		{"fails a whole batch", "Permanent", "another message's fault", func(d *memory, ctx context.Context, batch []*core.Message) []error {
			return slices.Repeat([]error{errors.Join(d.Publish(ctx, batch)...)}, len(batch))
		}},
		{"returns no outcomes", "Content", "0 outcomes", func(*memory, context.Context, []*core.Message) []error { return nil }},
		{"changes a message", "Content", "changed message", func(d *memory, ctx context.Context, batch []*core.Message) []error {
			batch[0].Payload[0]++
			return d.Publish(ctx, batch)
		}},
		{"ignores its deadline", "Deadline", "had not returned", func(d *memory, _ context.Context, batch []*core.Message) []error {
			return d.Publish(t.Context(), batch)
		}},
		{"trims payloads", "Content", "payload changed", sending(func(m *core.Message) { m.Payload = bytes.TrimSpace(m.Payload) })},
		{"drops headers", "Content", "header x-", sending(func(m *core.Message) { m.Headers = nil })},
		{"drops an attribute", "Content", "header ce-tenantid", sending(func(m *core.Message) { m.Tenant = "" })},
		{"blames messages for an outage", "Outage", `outcome is "permanent"`, reporting(func(err error, _ *core.Message) error {
			return core.Permanent(err)
		})},
		{"uses attempts in a stall", "Deadline", `outcome is "retryable"`, reporting(func(err error, _ *core.Message) error {
			return core.Retryable(err)
		})},
		{"quotes the payload", "Retryable", "holds its payload", reporting(func(err error, m *core.Message) error {
			return fmt.Errorf("%s: %w", m.Payload, err)
		})},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			d := &memory{}
			transport := declared{
				func(ctx context.Context, batch []*core.Message) []error { return tt.publish(d, ctx, batch) },
				core.Traits{Ordered: true},
			}
			i := slices.IndexFunc(checks, func(c check) bool { return c.name == tt.check })
			require.ErrorContains(t, newSession(t.Context(), 2*time.Second).run(d.through(transport), checks[i].run), tt.want)
		})
	}
}

func TestLeakedGoroutineIsFound(t *testing.T) {
	t.Parallel()
	d, release := &memory{}, make(chan struct{})
	s := newSession(t.Context(), time.Second)
	require.NoError(t, s.run(d.through(core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		go func() { <-release }()
		return d.Publish(ctx, batch)
	})), checkContent))
	require.ErrorContains(t, s.leaks(), "TestLeakedGoroutineIsFound")

	close(release)
	s.patience = patience
	require.NoError(t, s.leaks())
}

func TestDestinationMustOfferAFault(t *testing.T) {
	d := (&memory{}).through(&memory{})
	d.Interrupt, d.Stall = nil, nil
	require.ErrorContains(t, newSession(t.Context(), patience).run(d, checkContent), "Interrupt and Stall")
}
