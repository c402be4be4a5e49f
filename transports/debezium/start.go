package debezium

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

const (
	// With the longest headers, this fits the default limits of both producers.
	leastMaxPayload = 990_000
	mostMaxPayload  = 8 << 20
)

// Start hands a route to Debezium while its writers and its relay run. It makes
// the publication and the slot, and returns once the relay has delivered every
// event that is older than the slot. Only then may the connector start: see
// [Admin.Connector]. If Start is interrupted, call it again, or call [Admin.Stop].
func (a *Admin) Start(ctx context.Context, c Change) (Handover, error) {
	h, err := a.start(ctx, c)
	return h, a.explain(fmt.Sprintf("start %q", c.Route), err)
}

func (a *Admin) start(ctx context.Context, c Change) (h Handover, err error) {
	if err := cmp.Or(c.validate(), text.CheckEnds("the route", c.Route)); err != nil {
		return h, err
	}
	chosen := c.MaxPayload != 0
	if c.MaxPayload = cmp.Or(c.MaxPayload, leastMaxPayload); c.MaxPayload < leastMaxPayload || c.MaxPayload > mostMaxPayload {
		return h, fmt.Errorf("the payload limit is %d; it must be from %d to %d", c.MaxPayload, leastMaxPayload, mostMaxPayload)
	}
	err = a.until(ctx, c, func(tx *bounded.Tx) (_ string, err error) {
		if h, err = find(tx, c.Route); errors.Is(err, errNotHandedOver) {
			h, err = prepare(tx, c)
		} else if err == nil && chosen {
			err = requireSameLimit(tx, c)
		}
		return "", err
	})
	switch {
	case err != nil:
		return h, err
	case h.State == Active && h.Health != HealthLost:
		return h, nil
	case h.State != Starting:
		return h, errors.New("its last hand-over is lost or stopping; stop that one first")
	}
	bound, err := a.makeSlot(ctx, c, h.Slot)
	if err != nil {
		return h, err
	}
	err = a.until(ctx, c, func(tx *bounded.Tx) (string, error) {
		if err := requireSending(tx, c.Route); err != nil {
			return "", err
		}
		if parked, unsent, err := outboxdb.Backlog(tx, c.Route, bound); err != nil {
			return "", err
		} else if parked > 0 {
			return fmt.Sprintf("parked events (%d) to be delivered or discarded", parked), nil
		} else if unsent {
			return "the relay to deliver the events that are older than the slot", nil
		}
		active, err := outboxdb.ActivateHandover(tx, h.Slot)
		if err != nil {
			return "", err
		} else if !active {
			return "", errors.New("the hand-over was stopped meanwhile")
		}
		h, err = find(tx, c.Route)
		return "", err
	})
	return h, err
}

// requireSameLimit refuses a new limit for a hand-over that has begun, whose triggers keep the first.
func requireSameLimit(tx *bounded.Tx, c Change) error {
	limit, err := outboxdb.HandoverLimit(tx, c.Route)
	if err == nil && limit != c.MaxPayload {
		return fmt.Errorf("its hand-over began with a payload limit of %d; to change that, stop it and start again", limit)
	}
	return err
}

// requireSending refuses a route that does not exist, or that is paused.
func requireSending(tx *bounded.Tx, name string) error {
	cursors, err := outboxdb.ReadCursors(tx)
	switch route, known := cursors.Route(name); {
	case err != nil:
		return err
	case !known:
		return errors.New("there is no such route; check the name, and that its relay runs")
	case route.Paused:
		return errors.New("the route is paused, and a connector would send regardless; resume it first")
	}
	return nil
}

// prepare records a new hand-over, before its slot is made.
func prepare(tx *bounded.Tx, c Change) (Handover, error) {
	h := Handover{Route: c.Route, Slot: slotName(c.Route), State: Starting}
	if logical, err := bounded.Value[bool](tx, `SELECT current_setting('wal_level') = 'logical'`, nil); !logical {
		return h, cmp.Or(err, errors.New("the server needs wal_level = logical, and a restart"))
	}
	if err := requireSending(tx, c.Route); err != nil {
		return h, err
	}
	if err := c.record(tx, outboxdb.StartAction); err != nil {
		return h, err
	}
	return h, outboxdb.BeginHandover(tx, c.Route, h.Slot, c.MaxPayload)
}

// makeSlot returns a position above which every event is in the slot.
func (a *Admin) makeSlot(ctx context.Context, c Change, slot string) (bound int64, err error) {
	const openTransactions = "the server's open transactions to end"
	c.wait(openTransactions)
	args := bounded.Args{"slot": slot}
	var fence string
	err = a.until(ctx, c, func(tx *bounded.Tx) (string, error) {
		_, err := tx.Exec(`SELECT pg_create_logical_replication_slot(@slot, 'pgoutput')
			WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = @slot)`, args)
		if err != nil {
			return "", err
		}
		// An interrupted Start may still be making it.
		if made, err := tx.Exec(`SELECT FROM pg_replication_slots WHERE slot_name = @slot AND confirmed_flush_lsn IS NOT NULL`, args); made == 0 {
			return openTransactions, err
		}
		return "", tx.Row(`SELECT pg_current_xact_id()::text`, nil).Scan(&fence)
	})
	if err != nil {
		return 0, err
	}
	// A commit from just before the slot may not be visible yet, as when it waits
	// for a synchronous standby.
	err = a.until(ctx, c, func(tx *bounded.Tx) (string, error) {
		ended, err := bounded.Value[bool](tx, `SELECT pg_snapshot_xmin(pg_current_snapshot()) > @fence::text::xid8`, bounded.Args{"fence": fence})
		if !ended {
			return openTransactions, err
		}
		cursors, err := outboxdb.ReadCursors(tx)
		bound = cursors.Head
		return "", err
	})
	return bound, err
}

var notInSlotNames = regexp.MustCompile(`[^a-z0-9]+`)

// slotName is new for each hand-over, so that Connect's offsets from an earlier
// one never apply.
func slotName(route string) string {
	name := notInSlotNames.ReplaceAllString(strings.ToLower(route), "_")
	return "postern_" + name[:min(len(name), 32)] + "_" + strings.ToLower(rand.Text()[:10])
}
