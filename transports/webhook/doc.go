// Package webhook delivers events to HTTP endpoints, and receives them into an
// inbox.
//
// A [Transport] makes one POST per event, in CloudEvents binary mode, to a fixed
// URL or to the [Endpoint] that a function finds for it. With a secret it signs
// each as Standard Webhooks, so that the receiver can verify it with any library
// for that specification. A 2xx status acknowledges.
//
// [NewHandler] is the other end: it verifies each request and passes it to an
// inbox's consumer. Nothing unsigned decides whether an event is a duplicate.
package webhook
