// Package watermill tests the bridge on Watermill's own Kafka, AMQP and SQL clients,
// which the bridge's module does not require.
package watermill
