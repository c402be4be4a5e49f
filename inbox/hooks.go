package inbox

import (
	"context"

	"github.com/postern/postern/core"
)

// Outcome is what became of a message.
type Outcome string

// After these outcomes the message is finished.
const (
	// Processed means that the handler's transaction committed.
	Processed Outcome = "processed"
	// Skipped means that the handler returned [ErrSkip].
	Skipped Outcome = "skipped"
	// GivenUp means that the transaction of an effect's GiveUp committed.
	GivenUp Outcome = "given_up"
	// Stale means that [Config.SkipStale] kept the message from the handler.
	Stale Outcome = "stale"
	// Duplicate means that the consumer already knew the source and id.
	Duplicate Outcome = "duplicate"
	// Conflict is a duplicate with a different payload, type or tenant. It is
	// not handled, but stored in inbox_conflict.
	Conflict Outcome = "conflict"
)

// After these outcomes the message is parked: stored whole in the database.
const (
	// Failed means that it will be retried.
	Failed Outcome = "failed"
	// Dead means that it waits for an operator.
	Dead Outcome = "dead"
	// Held means that it waits behind a parked message of its key, for a
	// missing aggregate version, or for an effect's call.
	Held Outcome = "held"
	// Scheduled means that the handler deferred it.
	Scheduled Outcome = "scheduled"
)

// handled reports whether a handler's transaction committed.
func (o Outcome) handled() bool { return o == Processed || o == Skipped || o == GivenUp }

// Step names one of an [Effect]'s functions.
type Step string

// The steps of an effect.
const (
	StepCall   Step = "call"
	StepRecord Step = "record"
	StepGiveUp Step = "give_up"
)

// Handling describes a message to a hook.
type Handling struct {
	// Consumer is the consumer's name.
	Consumer string
	// Event is as much of the message as could be decoded.
	Event   core.Event
	Receipt Receipt
	// Attempt is one more than the failures counted so far. A message's quick
	// retries are all its first attempt.
	Attempt int
	// Parked is true if the message comes from the database, not the broker.
	Parked bool
	// Step is the function of an effect that runs, or ran last. It is otherwise empty.
	Step Step
}

// Hooks let telemetry watch a consumer. Each is optional, and is called
// concurrently.
type Hooks struct {
	// Handle wraps each call of the handler, inside its transaction. It calls
	// next once and returns its error, which [core.IsSkip] tells from a skip. The
	// handler's failure counts whatever it returns. Without calling next, it must
	// return an error or [ErrSkip]. ctx already continues the event's trace.
	// It wraps each [Step] of an effect, whose Call has no transaction.
	Handle func(ctx context.Context, h Handling, next func(context.Context) error) error
	// HandleBatch takes the place of Handle for a [BatchHandler]. ctx continues no trace.
	HandleBatch func(ctx context.Context, batch []Handling, next func(context.Context) error) error
	// Settled is told each outcome after its commit. code names the cause of a
	// Failed, Dead or Scheduled one.
	Settled func(h Handling, outcome Outcome, code string)
	// Gap is told once of each message that has waited [Config.GapTimeout].
	Gap func(Gap)
}

// Gap is a missing aggregate version.
type Gap struct {
	Consumer string
	// Source and EventID name the message that waits.
	Source, EventID string

	Tenant, AggregateType, AggregateID string
	// Missing is the version that has not come, and Waiting that of the message.
	Missing, Waiting int64
}
