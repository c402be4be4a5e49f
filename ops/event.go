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
	// SettledAt is when it was published, processed, completed or discarded.
	SettledAt *time.Time `json:"settled_at,omitempty"`
	// UpdatedAt is when a parked event was last tried or changed; in the inbox,
	// when it was parked.
	UpdatedAt     *time.Time `json:"updated_at,omitempty"`
	NextAttemptAt *time.Time `json:"next_attempt_at,omitempty"`
	Attempts      int        `json:"attempt_count"`
	ErrorCode     string     `json:"last_error_code,omitempty"`
	ErrorMessage  string     `json:"last_error_message,omitempty"`
	// BlockedBy is the id of the event that a HELD one waits for.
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

const (
	pending    = "PENDING"
	publishing = "PUBLISHING"
	published  = "PUBLISHED"
	failed     = "FAILED"
	dead       = "DEAD"
	held       = "HELD"
	scheduled  = "SCHEDULED"
	discarded  = "DISCARDED"
	succeeded  = "SUCCEEDED"
	misrouted  = "MISROUTED"
	processed  = "PROCESSED"
	skipped    = "SKIPPED"
	stale      = "STALE"
)

var (
	parkedStatuses = []string{failed, dead, held, scheduled}
	// stuckStatuses are those that only a parked event has.
	stuckStatuses = []string{failed, dead, held}
)

// Statuses returns the statuses that the kind's events can have.
func (k Kind) Statuses() []string {
	switch k {
	case Inbox:
		return []string{processed, skipped, stale, failed, dead, held, scheduled, discarded}
	case Workflow:
		return []string{pending, succeeded, failed, dead, held, scheduled, discarded, misrouted}
	default:
		return []string{pending, publishing, published, failed, dead, held, scheduled, discarded}
	}
}
