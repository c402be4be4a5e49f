// Package kafka connects Postern to Apache Kafka, through franz-go.
//
// A [Transport] sends each event as one record in CloudEvents binary mode, and
// reports it acknowledged once all in-sync replicas have it.
//
// A [Source] feeds an inbox consumer from a consumer group. It commits an offset
// only when every record before it has taken effect or been stored.
//
// TLS, SASL and tuning are franz-go's own options. Those that would break one of
// Postern's promises are refused.
package kafka
