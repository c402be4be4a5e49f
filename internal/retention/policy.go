// Package retention deletes settled rows that have been kept long enough.
package retention

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const (
	defaultOutbox = 30 * 24 * time.Hour
	// A replay on the outbox's last day must still find the first delivery.
	defaultDedup = 2 * defaultOutbox
)

// The tables that retention cleans, by the names that users know.
const (
	Outbox      = "outbox"
	Inbox       = "inbox_event"
	Workflow    = "workflow_command"
	Idempotency = "idempotency_record"
	attempts    = "inbox_attempt"
)

// Policy has the fields of core.Retention, which documents them.
type Policy struct {
	Disabled bool
	Outbox   time.Duration
	Inbox    time.Duration
	Workflow time.Duration
	Archive  func(ctx context.Context, table string, rows []json.RawMessage) error
}

// Validate returns an error that names the first bad field.
func (p Policy) Validate() error {
	for _, field := range []struct {
		name string
		keep time.Duration
	}{{"Outbox", p.Outbox}, {"Inbox", p.Inbox}, {"Workflow", p.Workflow}} {
		switch {
		case field.keep < 0:
			return fmt.Errorf("Retention.%s is %s; it must not be negative", field.name, field.keep)
		case field.keep > 0 && field.keep < time.Microsecond:
			return fmt.Errorf("Retention.%s is %s; give it a unit, as in 60 * 24 * time.Hour", field.name, field.keep)
		}
	}
	return nil
}

// ValidateForRelay is Validate, and refuses the period that only a consumer uses.
func (p Policy) ValidateForRelay() error {
	if p.Inbox != 0 {
		return errors.New("Retention.Inbox is set, but a relay cleans no inbox; set it in each consumer's inbox.Config")
	}
	return p.Validate()
}

// ValidateForConsumer is Validate, and refuses the periods that only a relay uses.
func (p Policy) ValidateForConsumer() error {
	switch {
	case p.Outbox != 0:
		return errors.New("Retention.Outbox is set, but a consumer cleans no outbox; set it in core.RelayConfig, " +
			"and here set Retention.Inbox, to twice as long or more")
	case p.Workflow != 0:
		return errors.New("Retention.Workflow is set, but a consumer cleans no workflow commands; set it in core.RelayConfig")
	}
	return p.Validate()
}

// Period returns a table's. It is zero for idempotency records, which carry their own.
func (p Policy) Period(table string) time.Duration {
	return map[string]time.Duration{Outbox: p.Outbox, Inbox: p.Inbox, Workflow: p.Workflow}[table]
}

// WithDefaults fills in the durations that are zero.
func (p Policy) WithDefaults() Policy {
	p.Outbox = cmp.Or(p.Outbox, defaultOutbox)
	dedup := max(defaultDedup, p.Outbox, 2*p.Outbox) // The product may overflow.
	p.Inbox, p.Workflow = cmp.Or(p.Inbox, dedup), cmp.Or(p.Workflow, dedup)
	return p
}
