package rabbitmq

import "github.com/postern/postern/core"

// Address says where a message goes. It must give the same answer at enqueue and
// for every attempt, and is called concurrently. The relay also calls it without the
// payload, to choose a lane.
type Address func(m *core.Message) (exchange, routingKey string)

// ToExchange sends every message to one exchange, with its topic as the routing
// key. The empty name is the default exchange, which takes the topic as the
// name of a queue.
func ToExchange(name string) Address {
	return func(m *core.Message) (string, string) { return name, m.Topic }
}

func toTopic(m *core.Message) (exchange, routingKey string) { return m.Topic, m.Type }
