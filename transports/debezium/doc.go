// Package debezium hands a Kafka route to Debezium on Kafka Connect, and takes it
// back, with no change to writers or consumers.
//
// The route's relay keeps running, with a [Transport]. Until the hand-over, that
// is an ordinary Kafka producer. After it, the transport sends only replays, and
// acknowledges other events once the connector's replication slot has confirmed
// them, so status, metrics and retention stay true.
//
// An [Admin] makes the hand-over, gives the connector's configuration and ends
// the hand-over again.
//
// Both directions rest on one fact. The relay and the connector each send a key's
// events in order and without holes. Once the relay has delivered everything older
// than the slot, both may send at once, and the only cost is duplicates.
package debezium
