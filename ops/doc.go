// Package ops inspects and repairs a database's outbox, inboxes and workflow
// commands. The postern command and the dashboard are thin layers over it.
//
// [Client.Status], [Client.Trouble], [Client.List], [Client.Show] and [Trace]
// answer questions. [Client.Retry], [Client.Discard], [Client.Replay] and the
// other repairs each record who made the change, when and why.
//
// Results hold stored text as it is. Escape it before it reaches a page or a
// terminal.
package ops
