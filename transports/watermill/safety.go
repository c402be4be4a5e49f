package watermill

import (
	"errors"
	"reflect"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Watermill's clients do not tell their settings, so these are read by reflection.
// A field that another version lacks is passed over.

const (
	amqpPackage = "github.com/ThreeDotsLabs/watermill-amqp"
	// maxDecorators ends the search where clients refer to each other.
	maxDecorators = 8
)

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

// eachClient checks v, and the clients that it holds as a decorator does.
func eachClient[Client any](v reflect.Value, depth int, check func(reflect.Value) error) error {
	if v = indirect(v); depth < 0 || v.Kind() != reflect.Struct {
		return nil
	}
	err := check(v)
	for i := 0; i < v.NumField() && err == nil; i++ {
		if inner := v.Field(i); inner.Type().Implements(reflect.TypeFor[Client]()) {
			err = eachClient[Client](inner, depth-1, check)
		}
	}
	return err
}

// field follows names through structs, pointers and interfaces. It returns the
// zero Value if they lead nowhere.
func field(v reflect.Value, names ...string) reflect.Value {
	for _, name := range names {
		if v = indirect(v); v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		found, ok := v.Type().FieldByName(name)
		if !ok {
			return reflect.Value{}
		}
		v, _ = v.FieldByIndexErr(found.Index) // Behind a nil pointer there is nothing.
	}
	return indirect(v)
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

// from reports whether v is of a type that a module declares.
func from(module string, v reflect.Value) bool {
	return v.IsValid() && strings.HasPrefix(v.Type().PkgPath(), module)
}

// entry returns the string that a table has under a key.
func entry(table reflect.Value, key string) string {
	if table.Kind() != reflect.Map || table.Type().Key() != reflect.TypeFor[string]() {
		return ""
	}
	if value := indirect(table.MapIndex(reflect.ValueOf(key))); value.Kind() == reflect.String {
		return value.String()
	}
	return ""
}

func is(want bool, v reflect.Value) bool { return v.Kind() == reflect.Bool && v.Bool() == want }
