package rabbitmq_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/rabbitmq"
)

const brokerLimit = 1 << 20

// A broker is slow to start, so these take turns on one.
func TestOnAPrivateBroker(t *testing.T) {
	t.Parallel()
	broker := testenv.StartRabbitMQ(t, fmt.Sprint("max_message_size = ", brokerLimit))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(broker.Log())
		}
	})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *testenv.RabbitMQ)
	}{
		{"TLS", testTLS},
		{"OversizedEventAloneIsDead", testOversized},
		{"Permissions", testPermissions},
		{"MemoryAlarm", testMemoryAlarm},
		{"KilledTwice", testKilledTwice},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, broker) })
	}
}

func testTLS(t *testing.T, broker *testenv.RabbitMQ) {
	o, p := outboxtest.New(t), newPlace(t, broker.URL).withQueue(nil)
	err := newTransport(t, rabbitmq.TransportConfig{URL: broker.TLSURL}).Publish(t.Context(), p.messages(1))[0]
	require.ErrorContains(t, err, "certificate")
	assert.Equal(t, core.KindUnavailable, core.Classify(err).Kind)

	routes := []core.Route{p.route(newTransport(t, rabbitmq.TransportConfig{URL: broker.TLSURL, TLS: broker.TLS}))}
	ids := o.Enqueue(routes, events(1, 1)...)
	o.StartRelay(core.RelayConfig{Routes: routes})
	assert.Equal(t, ids[0], newTap(t, rabbitmq.SourceConfig{URL: broker.TLSURL, TLS: broker.TLS, Queue: p.name}).next().ID)
}

func testOversized(t *testing.T, broker *testenv.RabbitMQ) {
	o, p := outboxtest.New(t), newPlace(t, broker.URL).withQueue(nil)
	routes := []core.Route{p.route(newTransport(t, rabbitmq.TransportConfig{URL: p.url}))}
	all := events(101, 101)
	all[50].Payload = make([]byte, brokerLimit+1)
	ids := o.Enqueue(routes, all...)
	o.StartRelay(core.RelayConfig{Routes: routes})

	waitCount(t, o.URL, p.name, published, 100)
	waitCount(t, o.URL, p.name, "status = 'DEAD' AND last_error_code = 'amqp_too_large'", 1)
	assert.ElementsMatch(t, slices.Delete(ids, 50, 51), p.ids())
}

func testPermissions(t *testing.T, broker *testenv.RabbitMQ) {
	p := newPlace(t, broker.URL).withQueue(nil)
	broker.Ctl("set_topic_permissions", "guest", p.name, "^Placed$", ".*")
	transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url})
	batch := p.messages(3)
	batch[1].Type = "Forbidden"
	assert.Equal(t, []string{"", "error amqp_access_refused", ""}, publish(t, transport, batch))

	internal := newPlace(t, broker.URL)
	require.NoError(t, internal.channel().ExchangeDeclare(internal.name, "topic", true, false, true, false, nil))
	assert.Equal(t, []string{"unavailable amqp_access_refused"}, publish(t, transport, internal.messages(1)))
}

func testMemoryAlarm(t *testing.T, broker *testenv.RabbitMQ) {
	o, p, read := outboxtest.New(t), newPlace(t, broker.URL).withQueue(nil), newPlace(t, broker.URL).withQueue(nil)
	read.putIDs("1", "2")
	start := func() (routes []core.Route, blocked *failures, stop func()) {
		transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url})
		blocked = watchFailures(transport, "amqp_blocked")
		routes = []core.Route{p.route(blocked)}
		routes[0].Retry.MaxAttempts, routes[0].Timeout = 1, time.Hour
		stopRelay := o.StartRelay(core.RelayConfig{Routes: routes, StopTimeout: time.Hour})
		return routes, blocked, func() { stopRelay(); require.NoError(t, transport.Close()) }
	}
	routes, blocked, stop := start()
	ids := o.Enqueue(routes, events(1, 1)...)
	waitCount(t, o.URL, p.name, published, 1)

	broker.MemoryAlarm(true)
	// More than the sockets hold, so that a write hangs.
	large := events(20, 20)
	for i := range large {
		large[i].Payload = make([]byte, brokerLimit)
	}
	ids = append(ids, o.Enqueue(routes, large...)...)
	blocked.wait(t, 2)
	stop() // With those timeouts, this returns only if no call is left hanging.

	tp := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: read.name, Prefetch: 1})
	tp.next().ack()
	assert.Equal(t, "2", tp.next().ID, "consumers go on, which is what ends an alarm")

	_, blocked, _ = start()
	blocked.wait(t, 2)
	assert.Equal(t, 1, count(t, o.URL, p.name, published))
	assert.Zero(t, count(t, o.URL, p.name, troubled))

	broker.MemoryAlarm(false)
	waitCount(t, o.URL, p.name, published, len(ids))
	assert.ElementsMatch(t, ids, p.ids())
}

// Each route's exchange has a queue that nobody reads until the end, and one that
// feeds an inbox throughout.
func testKilledTwice(t *testing.T, broker *testenv.RabbitMQ) {
	const total, keys = 400, 20
	o := outboxtest.New(t)
	var acknowledged, victim atomic.Int64
	killed := make(chan error, 2)
	transport := watched{newTransport(t, rabbitmq.TransportConfig{URL: broker.URL}), func(outcomes []error) {
		if outcomes[0] == nil && acknowledged.Add(int64(len(outcomes))) > total/2 {
			if pid := victim.Swap(0); pid != 0 {
				killed <- syscall.Kill(int(pid), syscall.SIGKILL)
			}
		}
	}}
	var routes []core.Route
	ledgers := map[*place]*ledger{}
	for name, args := range queueTypes {
		p := newPlace(t, broker.URL).withQueue(args)
		queue := rabbitmq.Queue{Name: p.name + "_inbox", Classic: name == "classic", Bindings: []rabbitmq.Binding{{Exchange: p.name}}}
		ledgers[p] = newLedger(t, rabbitmq.SourceConfig{URL: p.url, Queue: queue.Name, Topology: rabbitmq.Topology{Queues: []rabbitmq.Queue{queue}}})
		testenv.Eventually(t, "the subscription", func() bool {
			q, err := p.channel().QueueDeclarePassive(queue.Name, true, false, false, false, nil)
			return err == nil && q.Consumers > 0
		})
		routes = append(routes, p.route(transport))
	}
	// RabbitMQ saves a new queue's definition lazily, and one killed within moments
	// of its declaration may never come back.
	broker.Ctl("eval", "[dets:sync(T) || T <- dets:all()], mnesia:sync_log().")
	o.StartRelay(core.RelayConfig{Routes: routes})

	var ids []string
	for range 2 {
		acknowledged.Store(0)
		victim.Store(int64(broker.PID()))
		ids = append(ids, o.Enqueue(routes, events(total, keys)...)...)
		testenv.Eventually(t, "the kill", func() bool { return len(killed) > 0 })
		require.NoError(t, <-killed)
		broker.Kill()
		require.Less(t, acknowledged.Load(), int64(2*total), "the kill came in mid-stream")
		broker.Start()
		for p := range ledgers {
			waitCount(t, o.URL, p.name, published, len(ids))
		}
	}
	for p, l := range ledgers {
		assert.Equal(t, byKey(ids, ids, keys), byKey(p.ids(), ids, keys), "the unread queue")
		assert.Equal(t, byKey(ids, ids, keys), byKey(l.wait(len(ids)), ids, keys), "the inbox")
	}
}

// byKey splits ids by the key that [events] gave each of sent.
func byKey(ids, sent []string, keys int) map[int][]string {
	split := map[int][]string{}
	for _, id := range ids {
		key := slices.Index(sent, id) % keys
		split[key] = append(split[key], id)
	}
	return split
}
