// Package core is a transactional outbox on PostgreSQL.
//
// A [Writer] stores each [Event] in the caller's transaction, once for every
// [Route] that matches it. A [Relay] reads what has committed and gives it to the
// route's [Transport]. Package migrations creates the tables.
//
// # Guarantees
//
//   - An event is delivered at least once if its transaction commits, and never
//     otherwise.
//   - On one route, events with the same key are first delivered in order: as
//     enqueued within a transaction, and as committed across transactions that
//     wrote the same row, whether they enqueued before or after.
//   - A failing event holds back only its key, and a failing route only itself.
//     An outage uses up no attempts.
//   - No other transaction blocks delivery, however long it stays open.
//
// An event can arrive more than once. Package inbox makes it take effect once.
package core
