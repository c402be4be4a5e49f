package relay

import (
	"bytes"
	"context"
	"log/slog"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
)

// Config is a relay's settings, checked and with the defaults filled in. Package core
// documents them for users.
type Config[M any] struct {
	Name           string
	Conn           *pg.Config
	Schema         pg.Schema
	Logger         *slog.Logger
	MaxBufferBytes int
	StopTimeout    time.Duration
	Routes         []Route[M]
	Messages       Messages[M]
	// OnLease is told when the instance gains or loses a route.
	OnLease func(route string, change LeaseChange)
	// Background runs beside the relay, once the schema is known to be there.
	Background func(context.Context, *pg.Pool)
}

// Route is a route that the relay serves.
type Route[M any] struct {
	Name, Formerly string
	Limits         lanes.Config
	Retry          failure.Policy
	// Lane is nil if the lanes are the topics and tenants.
	Lane func(*M) string
	// Follows keeps every backlog in the log.
	Follows bool
	Timeout time.Duration
	Publish func(context.Context, []*M) []error
}

// Messages is all that the relay knows of the message type.
type Messages[M any] struct {
	// Fill makes a message of a row and a copy of its payload. It keeps none of the row's byte slices.
	Fill func(message *M, row *outboxdb.Row, payload []byte, d Delivery) error
	// Describe names a message for the log.
	Describe func(*M) []slog.Attr
	// Classify reads an error of Fill or of a transport.
	Classify func(error) failure.Failure
}

// Decode returns a row's message, in memory of its own.
func (m Messages[M]) Decode(row *outboxdb.Row, d Delivery) (*M, error) {
	message := new(M)
	if err := m.Fill(message, row, bytes.Clone(row.Payload), d); err != nil {
		return nil, err
	}
	return message, nil
}

// Delivery is what the relay adds to a row.
type Delivery struct {
	Route    string
	Attempt  int
	Requeued bool
}

// LeaseChange is what happened to a route's lease.
type LeaseChange string

// The changes to a lease.
const (
	LeaseAcquired  LeaseChange = "acquired"
	LeaseTakenOver LeaseChange = "taken_over"
	LeaseReleased  LeaseChange = "released"
	LeaseLost      LeaseChange = "lost"
)
