package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/internal/text"
)

// Topology lists what to declare on each new connection. Everything is durable.
// The broker refuses a declaration that differs from what already exists.
type Topology struct {
	Exchanges []Exchange
	Queues    []Queue
}

// Exchange is an exchange to declare.
type Exchange struct {
	Name string
	// Kind is "topic", the default, or "direct", "fanout", "headers" or the
	// kind that a plugin adds.
	Kind string
	// Args are the exchange's optional arguments.
	Args amqp.Table
}

// Queue is a queue to declare, with its bindings.
type Queue struct {
	Name     string
	Bindings []Binding
	// Classic declares a classic queue, which lives on one node. The default is
	// a quorum queue that never drops a message for being redelivered.
	Classic bool
	// Competing lets several consumers read at once, which gives up the order
	// of a key's messages. By default one is active and the others stand by.
	Competing bool
	// Args are the queue's optional arguments. They replace those that the other
	// fields imply. With a length limit, overflow defaults to "reject-publish"
	// instead of dropping the oldest message.
	Args amqp.Table
}

// Binding routes an exchange's messages to a queue.
type Binding struct {
	Exchange string
	// Key is the routing key or pattern. The default, "#", takes every message
	// of a topic exchange.
	Key string
	// Args are what a headers exchange matches.
	Args amqp.Table
}

func (t Topology) empty() bool { return len(t.Exchanges)+len(t.Queues) == 0 }

func (t Topology) validate() error {
	for i, e := range t.Exchanges {
		if err := cmp.Or(checkName("Name", e.Name), checkShort("Kind", e.Kind), e.Args.Validate()); err != nil {
			return fmt.Errorf("Topology.Exchanges[%d]: %w", i, err)
		}
	}
	for i, q := range t.Queues {
		err := cmp.Or(checkName("Name", q.Name), q.Args.Validate())
		for _, b := range q.Bindings {
			err = cmp.Or(err, checkName("a binding's Exchange", b.Exchange), checkShort("a binding's Key", b.Key),
				text.CheckEnds("a binding's Key", b.Key), b.Args.Validate())
		}
		if err != nil {
			return fmt.Errorf("Topology.Queues[%d]: %w", i, err)
		}
	}
	return nil
}

func (t Topology) declare(ch *amqp.Channel) error {
	for _, e := range t.Exchanges {
		kind := strings.ToLower(cmp.Or(e.Kind, amqp.ExchangeTopic))
		if err := ch.ExchangeDeclare(e.Name, kind, true, false, false, false, e.Args); err != nil {
			return fmt.Errorf("declare exchange %q: %w", e.Name, err)
		}
	}
	for _, q := range t.Queues {
		if _, err := ch.QueueDeclare(q.Name, true, false, false, false, q.arguments()); err != nil {
			return fmt.Errorf("declare queue %q: %w", q.Name, err)
		}
		for _, b := range q.Bindings {
			if err := ch.QueueBind(q.Name, cmp.Or(b.Key, "#"), b.Exchange, false, b.Args); err != nil {
				return fmt.Errorf("bind queue %q to exchange %q: %w", q.Name, b.Exchange, err)
			}
		}
	}
	return nil
}

func (q Queue) arguments() amqp.Table {
	args := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic}
	if !q.Classic {
		args[amqp.QueueTypeArg] = amqp.QueueTypeQuorum
		// RabbitMQ 4 defaults to 20, and its -1 for "no limit" is new in that version.
		args["x-delivery-limit"] = int32(math.MaxInt32)
	}
	if !q.Competing {
		args[amqp.SingleActiveConsumerArg] = true
	}
	if q.Args[amqp.QueueMaxLenArg] != nil || q.Args[amqp.QueueMaxLenBytesArg] != nil {
		args[amqp.QueueOverflowArg] = amqp.QueueOverflowRejectPublish
	}
	maps.Copy(args, q.Args)
	return args
}
