package main

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/connecttest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/debezium"
)

const (
	debeziumEvents = 80_000
	// debeziumTransaction is small enough for PostgreSQL to decode it in memory.
	debeziumTransaction = 1000
	debeziumColumns     = `id, source, topic, event_type, event_version, partition_key, tenant_id, aggregate_type,
		aggregate_id, aggregate_version, content_type, occurred_at, payload`
)

// Debezium runs the connector that "postern debezium" prints, with its batches,
// queue and producer tuned, on a worker that has already drained a larger backlog.
// Its drain is timed from its first records, so start-up is free. Its CPU and memory
// are the worker's. In latency/kafka both systems are timed to a consumer.
func init() {
	memory := target{against: "debezium", measure: "memory", atMost: 0.1}
	register(scenario{name: "drain-kafka", targets: []target{memory}, systems: systems{"debezium": drainDebezium}})
	register(scenario{name: "latency/kafka", servers: []string{"kafka"}, targets: []target{{atMost: 1}, memory}, systems: systems{
		postern: func(r *run) {
			c, o := warmKafka(r), posternOutbox(posternOnPgx)
			url, write := o.open(r)
			o.relay(r, url, c.producer())
			c.latency(write, r.startMeter())
		},
		"debezium": debeziumLatency,
	}})
}

func drainDebezium(r *run) {
	connect := warmConnect(r)
	c, n := warmKafka(r), r.size(debeziumEvents)
	defer r.debeziumBacklog(connect, n)()
	first := c.awaitGain(1)
	m, began := r.startMeterOf(connect.PID()), time.Now()
	c.awaitGain(n)
	m.finish(max(n-first, 1), time.Since(began))
	if r.first {
		c.expectInOrder(standard.of(n))
	}
}

func debeziumLatency(r *run) {
	connect := warmConnect(r)
	c := warmKafka(r)
	url, write := posternOutbox(posternOnPgx).open(r)
	start, stop := r.handOver(url, connect)
	defer stop()
	start(map[string]string{"poll.interval.ms": strconv.Itoa(r.tuned("debezium.poll-ms", 1)), "producer.override.linger.ms": "0"})
	r.exec(url, fmt.Sprintf("SELECT postern.enqueue('%s', '%s', 'First', '')", benchRoute, benchTopic))
	c.awaitGain(1)
	c.latency(write, r.startMeterOf(connect.PID()))
}

// latency times events from their commit to a consumer.
func (c *cluster) latency(write writer, m *meter) {
	s := c.r.newStopwatch()
	c.consume(s.arrived)
	s.writeAll(write)
	s.report(latencyWarmUp)
	m.cost(len(s.commits))
}

// warmConnect returns a worker whose JVM has compiled the connector.
func warmConnect(r *run) *testenv.Connect {
	return once(r, "connect", func(r *run) *testenv.Connect {
		c, n := warmKafka(r), r.size(r.tuned("debezium.warm-up", 3*debeziumEvents))
		connect := testenv.StartConnect(r, c.brokers)
		defer r.debeziumBacklog(connect, n)()
		for part := 1; part <= 10; part++ { // Each wait has its own patience.
			c.awaitGain(n * part / 10)
		}
		return connect
	})
}

// debeziumBacklog puts n events in a new slot, and starts a connector on it.
func (r *run) debeziumBacklog(connect *testenv.Connect, n int) (stop func()) {
	url := r.database()
	r.seedPostern(url, backlog{events: n, edit: func(_ int, m *core.Message) { m.Route = "staged" }})
	start, stop := r.handOver(url, connect)
	pool := r.pool(url, 1)
	for after := 0; after < n; after += debeziumTransaction {
		_, err := pool.Exec(r.ctx, `INSERT INTO postern.outbox (route, `+debeziumColumns+`) SELECT $1, `+debeziumColumns+`
			FROM postern.outbox WHERE position > $2 AND position <= $3 ORDER BY position`, benchRoute, after, min(after+debeziumTransaction, n))
		r.must(err)
	}
	r.exec(url, "ALTER TABLE postern.outbox SET (autovacuum_enabled = off)", "CHECKPOINT")
	batch := r.tuned("debezium.batch", 4096)
	start(map[string]string{
		"max.batch.size": strconv.Itoa(batch), "max.queue.size": strconv.Itoa(4 * batch), "poll.interval.ms": "5",
		"producer.override.batch.size": "524288", "producer.override.linger.ms": strconv.Itoa(r.tuned("debezium.linger-ms", 50)),
	})
	return stop
}

// handOver gives the route a slot. start adds its connector, and stop removes both.
func (r *run) handOver(url string, connect *testenv.Connect) (start func(settings map[string]string), stop func()) {
	admin, err := debezium.NewAdmin(url, "")
	r.must(err)
	r.Cleanup(admin.Close)
	stopRelay := r.startPostern(url, core.RelayConfig{Routes: standard.routesTo(discard)})
	testenv.Eventually(r, "the route", func() bool {
		return testenv.Value[bool](r, url, "SELECT EXISTS (SELECT FROM postern.outbox_route WHERE route = $1)", benchRoute)
	})
	change := debezium.Change{Route: benchRoute, Actor: "bench", Reason: "bench"}
	h, err := admin.Start(r.ctx, change)
	r.must(err)
	stopRelay()

	start = func(settings map[string]string) {
		// The producer's settings are otherwise those of franz-go.
		maps.Copy(settings, map[string]string{
			"producer.override.compression.type": "snappy", "producer.override.max.in.flight.requests.per.connection": "5",
		})
		connector, err := admin.Connector(r.ctx, benchRoute, settings)
		r.must(err)
		connecttest.Create(r, connect, connector)
	}
	return start, func() {
		connecttest.Delete(r, connect, h.Slot)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), testenv.Patience)
		defer cancel()
		r.must(admin.Stop(ctx, change))
	}
}

// awaitGain waits until the topic has gained n records, and returns its gain.
func (c *cluster) awaitGain(n int) (gained int) {
	for deadline := time.Now().Add(testenv.Patience); ; testenv.Sleep(c.r.ctx, 20*time.Millisecond) {
		gained = 0
		c.ends().Each(func(end kadm.ListedOffset) { gained += int(end.Offset - c.start[benchTopic][end.Partition].Offset) })
		if gained >= n {
			return gained
		} else if time.Now().After(deadline) {
			c.r.Fatalf("the topic gained %d records of %d", gained, n)
		}
	}
}
