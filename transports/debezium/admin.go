package debezium

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wake"
)

// State is how far a hand-over has got. In all but Active, the relay sends.
type State string

// The states of a hand-over.
const (
	// Starting lasts until the relay has delivered what is older than the slot.
	Starting State = "starting"
	// Active leaves the route's events to the connector.
	Active State = "active"
	// Stopping lasts until the connector has let go of the slot.
	Stopping State = "stopping"
	// Lost means that the slot was dropped, invalidated or left behind by a failover.
	Lost State = "lost"
)

// The health of a hand-over's slot.
const (
	HealthOK       = "ok"       // a connector is reading it
	HealthInactive = "inactive" // none is
	HealthLost     = "lost"     // it is gone or invalid
	HealthUnknown  = "unknown"  // the database is a standby
)

// Handover is a route that is handed to Debezium.
type Handover struct {
	Route string `json:"route"`
	// Slot names the replication slot, the publication and the connector.
	Slot  string `json:"slot"`
	State State  `json:"state"`
	// Health is the slot's, such as [HealthOK].
	Health string `json:"health"`
	// LagBytes is the WAL that has been written since the slot's confirmed position.
	LagBytes int64 `json:"lag_bytes"`
}

// Change is a request to start or stop a hand-over.
type Change struct {
	Route string
	// Actor and Reason are recorded with the operation. Both are required.
	Actor, Reason string
	// MaxPayload, for Start, is the largest payload that the route will take at
	// enqueue, since one record that Kafka refuses stops the connector. The
	// default, and the least, is 990,000 bytes. To raise it, first raise the
	// connector's producer.override.max.request.size and the topic's limit.
	MaxPayload int
	// Waiting, if set, is told what the change is waiting for.
	Waiting func(what string)
}

// Admin starts and stops hand-overs. Its role must own Postern's tables, and have
// REPLICATION and CREATE on the database.
type Admin struct {
	db   *bounded.DB
	conn *pgx.ConnConfig
}

// NewAdmin returns an Admin. An empty schema means "postern".
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func NewAdmin[D pg.Database](database D, schema string) (*Admin, error) {
	conn, err := pg.NewConfig(database)
	if err != nil {
		return nil, fmt.Errorf("debezium: %w", err)
	}
	// Making a slot waits for open transactions. Callers' contexts set the real limit.
	db, err := bounded.Open(database, schema, time.Hour)
	if err != nil {
		return nil, fmt.Errorf("debezium: %w", err)
	}
	return &Admin{db: db, conn: conn.ConnConfig}, nil
}

// Close closes the connections.
func (a *Admin) Close() { a.db.Close() }

// Handovers returns the routes that are handed to Debezium, by name.
func (a *Admin) Handovers(ctx context.Context) (list []Handover, err error) {
	err = a.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		list, err = handovers(tx)
		return err
	})
	return list, a.explain("list hand-overs", err)
}

func handovers(tx *bounded.Tx) ([]Handover, error) {
	stored, err := outboxdb.Handovers(tx)
	list := make([]Handover, len(stored))
	for i, h := range stored {
		list[i] = Handover{Route: h.Route, Slot: h.Slot, State: State(h.State), Health: h.Health, LagBytes: h.LagBytes}
	}
	return list, err
}

// find returns a route's hand-over, or errNotHandedOver.
func find(tx *bounded.Tx, route string) (Handover, error) {
	list, err := handovers(tx)
	i := slices.IndexFunc(list, func(h Handover) bool { return h.Route == route })
	if i < 0 {
		return Handover{}, cmp.Or(err, errNotHandedOver)
	}
	return list[i], nil
}

func (a *Admin) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("debezium: %s: %w", action, a.db.Schema.Explain(err))
}

// until repeats a transaction for as long as it names something to wait for.
func (a *Admin) until(ctx context.Context, c Change, try func(*bounded.Tx) (waitingFor string, err error)) error {
	var told string
	var toldAt time.Time
	for {
		var what string
		err := a.db.Write(ctx, func(tx *bounded.Tx) (err error) {
			what, err = try(tx)
			return err
		})
		switch pg.SQLState(err) {
		case "55P03", "40P01":
			what, err = "open transactions to let go of the outbox table", nil
		case "55006":
			what, err = "the connector to let go of the slot", nil
		}
		if ctx.Err() != nil && told != "" {
			return fmt.Errorf("gave up waiting for %s; run it again to continue: %w", told, ctx.Err())
		} else if err != nil || what == "" {
			return err
		}
		if what != told && time.Since(toldAt) > time.Second {
			told, toldAt = what, time.Now()
			c.wait(what)
		}
		wake.Sleep(ctx, pollInterval)
	}
}

func (c Change) wait(what string) {
	if c.Waiting != nil {
		c.Waiting(what)
	}
}

func (c Change) validate() error {
	switch {
	case c.Route == "":
		return errors.New("a change needs a route")
	case strings.TrimSpace(c.Reason) == "":
		return errors.New("a change needs a reason")
	case strings.TrimSpace(c.Actor) == "":
		return errors.New("a change needs an actor")
	}
	return nil
}

func (c Change) record(tx *bounded.Tx, action string) error {
	_, err := outboxdb.RecordOperation(tx, action, c.Actor, c.Reason, map[string]map[string]string{"filter": {"route": c.Route}})
	return err
}
