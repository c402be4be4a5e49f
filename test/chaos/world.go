package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

// instances is the number of processes in each role.
const instances = 3

// world is everything that a run starts.
type world struct {
	options
	t   testenv.TB
	out *log.Logger

	database *database
	redis    *testenv.Redis
	// brokers holds the servers that may be restarted and frozen.
	brokers map[string]*testenv.Server
	topic   *kafkatest.Topic
	amqpURL string
	// queue names both the exchange and the consumers' queue.
	queue     string
	endpoint  *endpoint
	links     []*link
	processes map[string][]*process
}

func newWorld(ctx context.Context, t testenv.TB, o options, out *log.Logger) *world {
	w := &world{options: o, t: t, out: out, queue: testenv.Name("chaos"), processes: map[string][]*process{}}
	w.database = startDatabase(ctx, t)
	w.links = append(w.links, w.database.links...)
	w.startBrokers()

	w.endpoint = &endpoint{
		consumers: func() []*process { return w.processes[consumerRole] },
		transport: &http.Transport{MaxIdleConnsPerHost: 32},
	}
	hooks := httptest.NewUnstartedServer(w.endpoint)
	t.Cleanup(hooks.Close)
	for _, role := range []string{consumerRole, relayRole, writerRole} {
		w.addProcesses(role, hooks.Listener.Addr().String())
	}
	hooks.Start()
	for _, role := range []string{consumerRole, relayRole, writerRole} {
		for _, p := range w.processes[role] {
			p.start()
		}
	}
	return w
}

func (w *world) startBrokers() {
	// What Redis has answered is then in its file, and survives a kill.
	w.redis = testenv.StartRedis(w.t, "appendonly yes", "appendfsync no")
	w.brokers = map[string]*testenv.Server{"redis": w.redis.Server}
	var kafka []string
	if w.shared {
		kafka, w.amqpURL = testenv.KafkaBrokers(w.t), testenv.AMQPURL(w.t)
	} else {
		k, r := testenv.StartKafka(w.t), testenv.StartRabbitMQ(w.t)
		kafka, w.amqpURL = k.Brokers, r.URL
		w.brokers["kafka"], w.brokers["rabbitmq"] = k.Server, r.Server
	}
	w.topic = kafkatest.NewTopic(w.t, kafka, 6)

	ch, done := w.channel()
	defer done()
	testenv.Must(w.t, ch.ExchangeDeclare(w.queue, amqp.ExchangeTopic, true, false, false, false, nil))
	// The arguments are those that rabbitmq.Queue gives by default.
	args := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.SingleActiveConsumerArg: true, "x-delivery-limit": int32(1<<31 - 1)}
	for _, queue := range []string{w.queue, w.auditQueue()} {
		_, err := ch.QueueDeclare(queue, true, false, false, false, args)
		testenv.Must(w.t, err)
		testenv.Must(w.t, ch.QueueBind(queue, "#", w.queue, false, nil))
	}
}

// addProcesses gives a role's processes their links. The first of each role
// reaches PostgreSQL on a link of its own, as does the second; the third goes
// through PgBouncer.
func (w *world) addProcesses(role, hooks string) {
	for i := range instances {
		s := settings{
			Name: fmt.Sprintf("%s-%d", role, i+1), Seed: w.seed, Rate: w.rate / instances,
			Database: w.database.bouncer.URL, Pooled: i == instances-1,
			Topic: w.topic.Name, Queue: w.queue, Redis: w.redis.Addr,
		}
		via := func(server, upstream string) string {
			l := &link{name: s.Name + " to " + server, proxy: proxy.Start(w.t, upstream)}
			w.links = append(w.links, l)
			return l.proxy.Addr
		}
		if !s.Pooled {
			l, url := w.database.link(s.Name)
			w.links, s.Database = append(w.links, l), url
		}
		if role != writerRole {
			s.Kafka = via("kafka", w.topic.Brokers[0])
			s.AMQP = testenv.WithAddr(w.t, w.amqpURL, via("rabbitmq", testenv.Addr(w.t, w.amqpURL)))
		}
		if role == relayRole {
			s.Redis, s.Webhook = via("redis", w.redis.Addr), "http://"+via("webhook", hooks)+"/hook"
		}
		w.processes[role] = append(w.processes[role], &process{t: w.t, role: role, settings: s})
	}
}

func (w *world) auditQueue() string { return w.queue + "_audit" }

func (w *world) channel() (ch *amqp.Channel, done func()) {
	conn, err := amqp.Dial(w.amqpURL)
	testenv.Must(w.t, err)
	ch, err = conn.Channel()
	testenv.Must(w.t, err)
	return ch, func() { _ = conn.Close() }
}
