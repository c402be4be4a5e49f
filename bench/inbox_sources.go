package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/kafkawire"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
)

// memorySource delivers what Kafka would, without a broker.
func memorySource(_ *run, b backlog) inbox.Source { return sourceOf(b.received()) }

// received returns the backlog as a Kafka source would deliver it.
func (b backlog) received() []inbox.Message {
	messages := make([]inbox.Message, b.events)
	for i, record := range new(kafkawire.Encoder).Encode(b.messages()) {
		m := inbox.Message{Key: string(record.Key), Body: record.Value}
		m.Receipt = inbox.Receipt{System: "kafka", Topic: benchTopic, Partition: int32(b.key(i) % topicPartitions), Offset: int64(i), HasOffset: true}
		for _, h := range record.Headers {
			m.Headers = append(m.Headers, inbox.Header{Name: h.Key, Value: string(h.Value)})
		}
		messages[i] = m
	}
	return messages
}

func sourceOf(messages []inbox.Message) inbox.Source {
	return inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
		for _, m := range messages {
			if err := deliver(ctx, m, func() {}); err != nil {
				return err
			}
		}
		<-ctx.Done()
		return nil
	})
}

// kafkaSource reads a topic that holds the backlog, as a new group.
func kafkaSource(r *run, b backlog) inbox.Source {
	brokers := testenv.KafkaBrokers(r)
	topic := once(r, "inbox topic", func(r *run) string {
		b.topic = testenv.Name("bench_inbox")
		client := r.kafkaClient(kgo.SeedBrokers(brokers...), kgo.UnknownTopicRetries(-1))
		admin := kadm.NewClient(client)
		_, err := admin.CreateTopic(r.ctx, topicPartitions, 1, nil, b.topic)
		r.must(err)
		r.Cleanup(func() { _, _ = admin.DeleteTopic(context.Background(), b.topic) })
		records := new(kafkawire.Encoder).Encode(b.messages())
		var outcome kgo.FirstErrPromise
		for i := range records {
			client.Produce(r.ctx, &records[i], outcome.Promise())
		}
		r.must(outcome.Err())
		return b.topic
	})
	source, err := kafka.NewSource(kafka.SourceConfig{Brokers: brokers, Group: testenv.Name("bench"), Topics: []string{topic}})
	r.must(err)
	return source
}

// rabbitSource reads a durable classic queue that holds the backlog.
func rabbitSource(r *run, b backlog) inbox.Source {
	queue, ch := testenv.Name("bench_inbox"), r.amqpChannel()
	_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
	r.must(err)
	r.Cleanup(func() { _, _ = ch.QueueDelete(queue, false, false, false) })
	for _, m := range b.messages() {
		r.must(ch.PublishWithContext(r.ctx, "", queue, false, false, amqpMessage(m)))
	}
	testenv.Eventually(r, "the queue to fill", func() bool {
		state, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		r.must(err)
		return state.Messages == b.events
	})
	source, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: testenv.AMQPURL(r), Queue: queue})
	r.must(err)
	return source
}
