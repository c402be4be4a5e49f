package core

import (
	"time"

	"github.com/google/uuid"
)

// Event is a fact that a service announces. Only Type is required.
type Event struct {
	// ID identifies the event within its Source, through every retry and
	// replay. The default is a new UUIDv7, or in an inbox handler one derived
	// from the incoming event: see [Writer.Enqueue].
	ID string
	// Source names the producer. The default is the Writer's Source.
	Source string
	// Type says what happened, such as "QuoteAccepted".
	Type string
	// Version is the version of the payload's format. The default is 1.
	Version int

	// Tenant, AggregateType and AggregateID say what the event is about.
	Tenant        string
	AggregateType string
	AggregateID   string
	// AggregateVersion is the aggregate's version after the change, counted
	// from 1; zero means none. With it, a route takes each type of event
	// once per version.
	AggregateVersion int64

	// Key is the unit of order: on one route, events with the same key are
	// first delivered in order. The default is "Tenant:AggregateID", or
	// AggregateID alone without a tenant.
	Key string
	// Unordered gives the event no key, so that it neither waits for other
	// events nor holds them back.
	Unordered bool

	// Payload is delivered byte for byte.
	Payload []byte
	// ContentType describes Payload. The default is "application/json".
	ContentType string
	// Headers travel beside Postern's own, which they may not replace.
	Headers map[string]string

	// CorrelationID names the chain of work that the event belongs to, and
	// CausationID its direct cause. The defaults come from the context: see
	// [WithCorrelation] and [CausedBy].
	CorrelationID string
	CausationID   string
	// TraceParent and TraceState are the W3C trace context. The default is
	// that of the context's OpenTelemetry span.
	TraceParent string
	TraceState  string

	// OccurredAt is when the fact became true. The default is now.
	OccurredAt time.Time
	// AvailableAt delays delivery until then, by the database's clock. A
	// delayed event holds nothing back, and joins the back of its key's line
	// when its time comes. Until then it is a timer, which [Writer.Cancel] and
	// [Writer.Reschedule] find by its ID.
	AvailableAt time.Time
	// ExpiresAt is when the event is no longer worth sending. If it has not been
	// delivered by then, the relay logs it, records it as EXPIRED and lets its key
	// go on. It must be after AvailableAt, and is not sent to the receiver.
	ExpiresAt time.Time

	// AuxiliaryOnly sends the event to auxiliary routes alone, for a change
	// that must clear a cache but is not announced. See [Route.Auxiliary].
	AuxiliaryOnly bool
}

// Message is an event as one route stores and delivers it.
type Message struct {
	Event

	// Route is the name of the route.
	Route string
	// Topic is where the transport sends the message.
	Topic string

	// The relay sets the remaining fields.

	// Position is the message's place in the outbox.
	Position int64
	// CreatedAt is when it was enqueued, by the database's clock.
	CreatedAt time.Time
	// Attempt is one more than the failures counted so far. A message may
	// have reached its destination before even when Attempt is 1.
	Attempt int
	// Requeued is true if the message was parked or replayed, and so does not
	// come straight from the log.
	Requeued bool
}

// NewID returns a new UUIDv7, for callers that need an event's id before they
// enqueue it.
func NewID() string {
	return uuid.Must(uuid.NewV7()).String()
}
