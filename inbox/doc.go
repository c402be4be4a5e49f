// Package inbox makes each message take effect in the database once, however
// often it arrives.
//
// A [Consumer] records a message's id and runs its [Handler] in one
// transaction, and acknowledges the message after the commit. Messages with
// the same key are handled in order, and different keys side by side.
//
// A message whose handler keeps failing is stored whole, acknowledged, and
// retried from the database. Its key's later messages are stored behind it, so
// it never blocks a partition or a queue. While the database is unavailable, or
// a handler says that something else is, the consumer pauses instead.
//
// Messages come from a [Source], such as those in the transports packages, or
// from your own loop through [Consumer.Handle].
package inbox
