package main

import (
	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/rabbitmq"
)

// Persistent messages go through a topic exchange to one durable queue that nobody
// reads, and count when confirmed. bare-client sends ready-made messages with a
// window of unconfirmed ones, and so keeps no order if the broker rejects one;
// Postern keeps one message per key in flight, and Watermill one in all.
func init() {
	for _, v := range []struct {
		name, queueType string
		backlog         backlog
		// slow is the number of events for a system that awaits each confirm.
		slow int
	}{
		{"drain-rabbitmq", "classic", backlog{events: 20_000}, 1500},
		{"drain-rabbitmq/quorum", "quorum", backlog{events: 20_000}, 700},
		{"drain-rabbitmq/50-keys", "classic", backlog{events: 15_000, keys: 50}, 1500},
		{"drain-rabbitmq/1-key", "classic", backlog{events: 1500, keys: 1}, 1500},
		{"drain-rabbitmq/100-kb", "classic", backlog{events: 1500, payload: 100_000}, 300},
	} {
		register(scenario{
			name: v.name, servers: []string{"rabbitmq"},
			targets: unlessOneKey(v.backlog, target{atLeast: 0.9, against: bareClient}, target{atLeast: 5, against: "watermill"}),
			systems: systems{
				postern: func(r *run) {
					exchange := r.rabbitQueue(v.queueType, v.backlog.events)
					transport, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: testenv.AMQPURL(r), Address: rabbitmq.ToExchange(exchange)})
					r.must(err)
					r.Cleanup(func() { _ = transport.Close() })
					r.drainPostern(v.backlog, transport)
				},
				bareClient: func(r *run) {
					r.drainBareAMQP(v.backlog, r.rabbitQueue(v.queueType, v.backlog.events))
				},
				"watermill": func(r *run) {
					r.drainWatermill(v.backlog.of(v.slow), r.watermillAMQP(r.rabbitQueue(v.queueType, v.slow)))
				},
			},
		})
	}
}

func (r *run) amqpChannel() *amqp.Channel {
	conn, err := amqp.Dial(testenv.AMQPURL(r))
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	r.must(err)
	return ch
}

// rabbitQueue declares an exchange and a queue of one name. When the run ends it
// checks that the queue holds the events, and deletes both.
func (r *run) rabbitQueue(queueType string, events int) string {
	name, ch := testenv.Name("bench"), r.amqpChannel()
	r.must(ch.ExchangeDeclare(name, amqp.ExchangeTopic, true, false, false, false, nil))
	_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: queueType})
	r.must(err)
	r.must(ch.QueueBind(name, "#", name, false, nil))
	r.Cleanup(func() {
		r.must(ch.ExchangeDelete(name, false, false))
		held, err := ch.QueueDelete(name, false, false, false)
		r.must(err)
		if held < r.size(events) && r.ctx.Err() == nil {
			r.Fatalf("the queue holds %d of %d events", held, r.size(events))
		}
	})
	return name
}

func (r *run) drainBareAMQP(b backlog, exchange string) {
	b.events = r.size(b.events)
	channels := make([]*amqp.Channel, r.tuned("amqp.connections", 2))
	shares := make([][]amqp.Publishing, len(channels))
	for i, m := range b.messages() {
		share := b.key(i) % len(shares)
		shares[share] = append(shares[share], amqpMessage(m))
	}
	for i := range channels {
		channels[i] = r.amqpChannel()
		r.must(channels[i].Confirm(false))
	}
	window := r.tuned("amqp.window", 1000)
	r.timed(b.events, func() {
		r.parallel(len(channels), func(worker int) {
			confirms := make([]*amqp.DeferredConfirmation, 0, len(shares[worker]))
			await := func(keep int) {
				for ; len(confirms) > keep; confirms = confirms[1:] {
					if !confirms[0].Wait() {
						r.Fatalf("the broker did not confirm a message")
					}
				}
			}
			for _, m := range shares[worker] {
				confirm, err := channels[worker].PublishWithDeferredConfirm(exchange, benchTopic, true, false, m)
				r.must(err)
				confirms = append(confirms, confirm)
				await(window)
			}
			await(0)
		})
	})
}

// amqpMessage has the properties and headers that Postern sends.
func amqpMessage(m *core.Message) amqp.Publishing {
	headers := amqp.Table{"_watermill_message_uuid": m.ID}
	for name, value := range m.Attributes {
		headers["cloudEvents_"+name] = value
	}
	return amqp.Publishing{
		DeliveryMode: amqp.Persistent, MessageId: m.ID, Type: m.Type, ContentType: m.ContentType,
		Timestamp: m.OccurredAt, Headers: headers, Body: m.Payload,
	}
}

func (r *run) watermillAMQP(exchange string) *wmamqp.Publisher {
	cfg := wmamqp.NewDurablePubSubConfig(testenv.AMQPURL(r), nil)
	cfg.Exchange.GenerateName, cfg.Exchange.Type = func(string) string { return exchange }, amqp.ExchangeTopic
	cfg.Publish.ConfirmDelivery = true
	cfg.Publish.ChannelPoolSize = 1 // The default opens a channel for each message.
	publisher, err := wmamqp.NewPublisher(cfg, watermill.NopLogger{})
	r.must(err)
	r.Cleanup(func() { _ = publisher.Close() })
	return publisher
}
