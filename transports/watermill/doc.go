// Package watermill joins Postern to Watermill, so that a service can adopt
// either half of Postern and keep its publishers, subscribers and handlers.
//
//   - [Transport] delivers the outbox through any message.Publisher.
//   - [Outbox] gives a message.Publisher that enqueues in a transaction, in place
//     of the forwarder's, and takes over what waits in the forwarder's table.
//   - [Source] feeds an inbox from any message.Subscriber.
//   - [Middleware] puts a router's handler behind an inbox.
package watermill
