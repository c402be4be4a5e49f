// Package workflow starts processes and correlates messages in a process engine,
// if and only if a transaction commits.
//
// A [Writer] submits commands in the caller's transaction. A [Worker] is the
// relay's route that carries them out on an [Engine], such as package camunda's.
// The view workflow_command shows what became of each.
//
// An engine cannot tell a repeated call from a new one. So the worker records
// each call before it makes it, and makes none without first looking in the
// engine for its effect. One window stays open: a call that is still running
// in the engine after [WorkerConfig.Timeout] plus [WorkerConfig.Grace] cannot be
// seen, and may take effect beside its repeat. The worker watches for a second
// instance after such a repeat, and records it.
package workflow
