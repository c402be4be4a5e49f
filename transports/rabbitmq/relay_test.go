package rabbitmq_test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/rabbitmq"
)

func (p *place) route(transport core.Transport) core.Route {
	return core.Route{Name: p.name, Transport: transport, Retry: core.RetryPolicy{Backoff: []time.Duration{100 * time.Millisecond}}}
}

// events returns n events that take turns among the keys.
func events(n, keys int) []core.Event {
	all := make([]core.Event, n)
	for i := range all {
		all[i] = core.Event{Type: "Placed", Key: fmt.Sprint("key", i%keys), Payload: []byte("{}")}
	}
	return all
}

// waitCount waits until n of a route's events meet a condition on outbox_event.
func waitCount(t *testing.T, url, route, condition string, n int) {
	testenv.Eventually(t, fmt.Sprintf("%d events of %s with %s", n, route, condition), func() bool {
		return count(t, url, route, condition) == n
	})
}

func count(t *testing.T, url, route, condition string) int {
	return testenv.Value[int](t, url, "SELECT count(*) FROM postern.outbox_event WHERE route = $1 AND ("+condition+")", route)
}

const (
	published = "status = 'PUBLISHED'"
	troubled  = "status IN ('FAILED', 'DEAD', 'HELD') OR last_error_code IS NOT NULL"
)

func TestExchangeWithoutABindingFailsUntilAQueueIsBound(t *testing.T) {
	t.Parallel()
	for name, args := range queueTypes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, p := outboxtest.New(t), newPlace(t, testenv.AMQPURL(t)).withExchange()
			routes := []core.Route{p.route(newTransport(t, rabbitmq.TransportConfig{URL: p.url}))}
			ids := o.Enqueue(routes, events(3, 1)...)
			o.StartRelay(core.RelayConfig{Routes: routes})

			waitCount(t, o.URL, p.name, "status = 'FAILED' AND last_error_code = 'amqp_unroutable' AND last_error_message LIKE '%no queue bound%'", 1)
			waitCount(t, o.URL, p.name, "status = 'HELD'", 2)
			p.withQueue(args)
			waitCount(t, o.URL, p.name, published, 3)
			assert.Equal(t, ids, p.ids())
		})
	}
}

func TestMissingExchangeHarmsNoOtherRouteAndLosesNothing(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	missing, sound := newPlace(t, testenv.AMQPURL(t)), newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	transport := newTransport(t, rabbitmq.TransportConfig{URL: sound.url})
	refusals := watchFailures(transport, "amqp_no_exchange")
	routes := []core.Route{missing.route(refusals), sound.route(transport)}
	ids := o.Enqueue(routes, events(200, 20)...)
	o.StartRelay(core.RelayConfig{Routes: routes})

	waitCount(t, o.URL, sound.name, published, len(ids))
	assert.Len(t, sound.received(), len(ids), "each arrives once")
	refusals.wait(t, 2)
	assert.Zero(t, count(t, o.URL, missing.name, published+" OR "+troubled))

	missing.withQueue(nil)
	waitCount(t, o.URL, missing.name, published, len(ids))
	assert.ElementsMatch(t, ids, missing.ids())
}

func TestBrokenDestinationHoldsOnlyItsLane(t *testing.T) {
	t.Parallel()
	for name, destination := range map[string]func(*place) *place{
		"missing exchange": func(p *place) *place { return p },
		"no binding":       (*place).withExchange,
		"full queue": func(p *place) *place {
			return p.withQueue(amqp.Table{"x-max-length": int32(3), "x-overflow": "reject-publish"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := outboxtest.New(t)
			broken, sound := destination(newPlace(t, testenv.AMQPURL(t))), newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
			routes := []core.Route{sound.route(newTransport(t, rabbitmq.TransportConfig{URL: sound.url}))}
			routes[0].Retry.MaxAttempts = 1
			routes[0].Reshape = func(m *core.Message) error {
				if m.Key < "key3" {
					m.Topic = broken.name
				}
				return nil
			}
			o.StartRelay(core.RelayConfig{Routes: routes})
			for round := 1; round <= 5; round++ {
				o.Enqueue(routes, events(60, 6)...)
				waitCount(t, o.URL, sound.name, "topic = route AND "+published, 30*round)
			}
			assert.Zero(t, count(t, o.URL, sound.name, "status = 'DEAD'"))
		})
	}
}

func TestLaneFollowsTheRoutingKey(t *testing.T) {
	t.Parallel()
	m := &core.Message{Topic: "orders", Event: core.Event{Type: "Placed", Tenant: "acme"}}
	for query, want := range map[string]string{"": "orders:Placed/acme", "?exchange=events": ""} {
		assert.Equal(t, want, newTransport(t, rabbitmq.TransportConfig{URL: testenv.AMQPURL(t) + query}).Traits().Lane(m))
	}
}
