// Package kafka connects Postern to Apache Kafka, through franz-go.
//
// A [Producer] is a route's transport. It sends each event as one record in
// CloudEvents binary mode, and reports it acknowledged once all in-sync replicas
// have it.
//
// TLS, SASL and tuning are franz-go's own options. Those that would break one of
// Postern's promises are refused.
package kafka
