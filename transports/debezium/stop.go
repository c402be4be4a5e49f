package debezium

import (
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Stop takes a route back. The relay at once sends all that the slot has not
// confirmed. Stop then waits for you to delete the connector, and drops the slot
// and the publication. If it is interrupted, call it again.
func (a *Admin) Stop(ctx context.Context, c Change) error {
	return a.explain(fmt.Sprintf("stop %q", c.Route), a.stop(ctx, c))
}

func (a *Admin) stop(ctx context.Context, c Change) error {
	if err := c.validate(); err != nil {
		return err
	}
	if c.MaxPayload != 0 {
		return errors.New("MaxPayload is set, but it belongs to Start")
	}
	var h Handover
	err := a.db.Write(ctx, func(tx *bounded.Tx) (err error) {
		if h, err = find(tx, c.Route); err != nil {
			return err
		}
		if stopped, err := outboxdb.StopHandover(tx, h.Slot); !stopped {
			return err
		}
		return c.record(tx, "debezium stop")
	})
	if err != nil {
		return err
	}
	args := bounded.Args{"slot": h.Slot}
	err = a.until(ctx, c, func(tx *bounded.Tx) (string, error) {
		if busy, err := tx.Exec(`SELECT FROM pg_replication_slots WHERE slot_name = @slot AND active`, args); err != nil || busy > 0 {
			return "connector " + h.Slot + " to be deleted", err
		}
		_, err := tx.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = @slot`, args)
		return "", err
	})
	if err != nil {
		return err
	}
	// Only now may writers enqueue what the connector would have sent wrongly.
	return a.until(ctx, c, func(tx *bounded.Tx) (string, error) { return "", outboxdb.EndHandover(tx, h.Slot) })
}
