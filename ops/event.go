package ops

import "time"

// Kind says where an event is stored.
type Kind string

// The kinds. The empty one means Outbox.
const (
	// Outbox holds the events that this database sends, one per route.
	Outbox Kind = "outbox"
	// Inbox holds the events that it has received, one per consumer.
	Inbox Kind = "inbox"
	// Workflow holds the commands for a process engine. Each is an outbox event
	// too, with the same route and id.
	Workflow Kind = "workflow"
)

// Event is an outbox event, an inbox message or a workflow command, without its
// payload. Fields that do not apply, or are not known, are zero.
type Event struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
	// Route is set in the outbox and for commands, Consumer in the inbox.
	Route    string `json:"route,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	Status   string `json:"status"`
	Type     string `json:"event_type"`
	Source   string `json:"source,omitempty"`
	// Topic is, for a command, the process's key or the message's name.
	Topic string `json:"topic,omitempty"`
	Key   string `json:"partition_key,omitempty"`

	Tenant        string `json:"tenant_id,omitempty"`
	AggregateType string `json:"aggregate_type,omitempty"`
	// AggregateID is, for a command, its business key.
	AggregateID      string `json:"aggregate_id,omitempty"`
	AggregateVersion int64  `json:"aggregate_version,omitempty"`
	CorrelationID    string `json:"correlation_id,omitempty"`
	CausationID      string `json:"causation_id,omitempty"`
	TraceID          string `json:"trace_id,omitempty"`

	// CreatedAt is when it was enqueued, received or submitted.
	CreatedAt time.Time `json:"created_at"`
	// SettledAt is when it was published, processed, completed, discarded, cancelled or found expired.
	SettledAt *time.Time `json:"settled_at,omitempty"`
	// UpdatedAt is when a parked event was last tried or changed; in the inbox,
	// when it was parked.
	UpdatedAt     *time.Time `json:"updated_at,omitempty"`
	NextAttemptAt *time.Time `json:"next_attempt_at,omitempty"`
	// MovedAt is when a timer was last rescheduled, and ExpiresAt is as it was enqueued.
	MovedAt      *time.Time `json:"moved_at,omitempty"`
	ExpiresAt    *time.Time `json:"expires_at,omitempty"`
	Attempts     int        `json:"attempt_count"`
	ErrorCode    string     `json:"last_error_code,omitempty"`
	ErrorMessage string     `json:"last_error_message,omitempty"`
	// BlockedBy is the id of the event that a HELD one waits for. It is empty for an
	// outbox event in a backlog, which waits only for its turn.
	BlockedBy string `json:"blocked_by,omitempty"`
	// Erased is true once [Client.Erase] has removed the payload and headers.
	Erased bool `json:"erased,omitempty"`

	// Position is an outbox event's place in the log.
	Position int64 `json:"position,omitempty"`
	// Duplicates counts the further times that a consumer was sent the event.
	Duplicates int64 `json:"duplicate_count,omitempty"`
	// Conflicts counts the stored messages that reused its id for another payload.
	Conflicts int64 `json:"conflicts,omitempty"`
	// Receipt says where in the broker a consumer found the event.
	Receipt string `json:"receipt,omitempty"`
	// ProcessInstanceID is the process that a command started or reached.
	ProcessInstanceID string `json:"process_instance_id,omitempty"`
}

// Owner returns the event's route or consumer.
func (e Event) Owner() string { return e.Route + e.Consumer }

// The statuses of an [Event], as the views outbox_event, inbox_event and
// workflow_command give them too. [Kind.Statuses] says which each kind has.
const (
	StatusPending    = "PENDING"    // committed, and not yet recorded as delivered
	StatusPublishing = "PUBLISHING" // being sent at the relay's last checkpoint
	StatusPublished  = "PUBLISHED"  // acknowledged by its destination

	StatusFailed    = "FAILED"    // to be tried again; it holds its key
	StatusDead      = "DEAD"      // waiting for an operator; it holds its key
	StatusHeld      = "HELD"      // waiting behind another event, in a backlog, or for a version
	StatusScheduled = "SCHEDULED" // delayed, deferred or replayed
	StatusDiscarded = "DISCARDED" // given up by an operator
	StatusCancelled = "CANCELLED" // a timer that a business transaction has called off
	StatusExpired   = "EXPIRED"   // not delivered by its ExpiresAt

	StatusProcessed = "PROCESSED" // handled by its consumer
	StatusSkipped   = "SKIPPED"   // of no interest to its consumer
	StatusStale     = "STALE"     // below a version that its consumer has handled
	StatusGivenUp   = "GIVEN_UP"  // compensated by its effect's GiveUp

	StatusSucceeded = "SUCCEEDED" // a command that the engine has carried out
	StatusMisrouted = "MISROUTED" // a command that was sent somewhere else
)

var (
	parkedStatuses = []string{StatusFailed, StatusDead, StatusHeld, StatusScheduled}
	// endedStatuses are those of an outbox event that waits for nothing.
	endedStatuses = []string{StatusPublished, StatusDiscarded, StatusCancelled, StatusExpired}
	// stuckStatuses are those that only a parked event has.
	stuckStatuses = []string{StatusFailed, StatusDead, StatusHeld}
)

// Statuses returns those of every kind, the undelivered ones first.
func Statuses() []string {
	return []string{
		StatusPending, StatusFailed, StatusDead, StatusHeld, StatusScheduled, StatusPublishing, StatusPublished,
		StatusDiscarded, StatusCancelled, StatusExpired, StatusProcessed, StatusSkipped, StatusStale, StatusGivenUp, StatusSucceeded, StatusMisrouted,
	}
}

// Statuses returns the statuses that the kind's events can have.
func (k Kind) Statuses() []string {
	switch k {
	case Inbox:
		return []string{StatusProcessed, StatusSkipped, StatusStale, StatusGivenUp, StatusFailed, StatusDead, StatusHeld, StatusScheduled, StatusDiscarded}
	case Workflow:
		return []string{StatusPending, StatusSucceeded, StatusFailed, StatusDead, StatusHeld, StatusScheduled, StatusDiscarded, StatusMisrouted}
	default:
		return []string{
			StatusPending, StatusPublishing, StatusPublished, StatusFailed, StatusDead, StatusHeld, StatusScheduled,
			StatusDiscarded, StatusCancelled, StatusExpired,
		}
	}
}
