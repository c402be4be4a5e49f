// Package rabbitmq publishes events to RabbitMQ and feeds an inbox from it, over
// AMQP 0-9-1.
//
// A [Transport] sends persistent, mandatory messages, and acknowledges one only
// when the broker has confirmed it and has routed it to at least one queue. By
// default a message's topic is the exchange and its type the routing key.
//
// A [Source] reads a queue for an inbox's consumer, and acknowledges a message
// once its effect is committed or it is parked.
//
// Connections are made on first use and again after any failure.
package rabbitmq
