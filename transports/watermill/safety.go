package watermill

import (
	"errors"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	amqpPackage      = "github.com/ThreeDotsLabs/watermill-amqp"
	goChannelPackage = "github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
)

// inMemory reports a subscriber that keeps nothing for a subscription that has ended.
func inMemory(subscriber message.Subscriber) (found bool) {
	_ = eachClient[message.Subscriber](reflect.ValueOf(subscriber), maxDecorators, func(client reflect.Value) error {
		found = found || from(goChannelPackage, client)
		return nil
	})
	return found
}

// checkPublisher refuses a publisher that is known to lose or reorder what it has
// acknowledged.
func checkPublisher(publisher message.Publisher) error {
	return eachClient[message.Publisher](reflect.ValueOf(publisher), maxDecorators, func(client reflect.Value) error {
		config := field(client, "config")
		switch {
		case from(kafkaPackage, client):
			if acks := field(config, "OverwriteSaramaConfig", "Producer", "RequiredAcks"); acks.CanInt() && acks.Int() != waitForAll {
				return errors.New("the Kafka publisher loses messages when a leader fails; set Producer.RequiredAcks to sarama.WaitForAll in its OverwriteSaramaConfig")
			}
			if marshaler := field(config, "Marshaler"); from(kafkaPackage, marshaler) && marshaler.Type().Name() == "DefaultMarshaler" {
				return errors.New("the Kafka publisher sets no key, and so keeps no order; set its Marshaler to kafka.NewWithPartitioningMarshaler(watermill.PartitionKey)")
			}
		case from(amqpPackage, client):
			if is(false, field(config, "Publish", "ConfirmDelivery")) && is(false, field(config, "Publish", "Transactional")) {
				return errors.New("the AMQP publisher does not wait for the broker; set its Publish.ConfirmDelivery")
			}
			if is(true, field(config, "Marshaler", "NotPersistentDeliveryMode")) {
				return errors.New("the AMQP publisher's messages are lost when the broker restarts; use a durable configuration, without NotPersistentDeliveryMode")
			}
		}
		return nil
	})
}

// checkSubscriber refuses a subscriber that is known to skip messages.
func checkSubscriber(subscriber message.Subscriber) error {
	return eachClient[message.Subscriber](reflect.ValueOf(subscriber), maxDecorators, func(client reflect.Value) error {
		config := field(client, "config")
		switch {
		case from(kafkaPackage, client):
			if start := field(config, "OverwriteSaramaConfig", "Consumer", "Offsets", "Initial"); start.CanInt() && start.Int() == offsetNewest {
				return errors.New("the Kafka subscriber skips what is sent, while it is away, to a partition that it has no offset for; " +
					"set Consumer.Offsets.Initial to sarama.OffsetOldest in its OverwriteSaramaConfig")
			}
		case from(amqpPackage, client):
			if is(true, field(config, "Consume", "NoRequeueOnNack")) {
				return errors.New("the AMQP subscriber drops the messages that are unfinished at a stop; turn its Consume.NoRequeueOnNack off")
			}
			switch kind := entry(field(config, "Queue", "Arguments"), "x-queue-type"); {
			case kind == "stream":
				return errors.New("a stream keeps no position for the AMQP subscriber, which skips what is sent while it is away; use a classic queue")
			case kind == "quorum" && from(amqpPackage, field(config, "Marshaler")):
				return errors.New("the AMQP subscriber cannot read a message that a quorum queue delivers again, and nacks it until the queue drops it; " +
					"use a classic queue, or Postern's rabbitmq.Source")
			}
		}
		return nil
	})
}
