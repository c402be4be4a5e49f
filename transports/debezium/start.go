package debezium

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

const (
	// With the longest headers, this fits the default limits of both producers.
	leastMaxPayload = 990_000
	mostMaxPayload  = 8 << 20
)

// The arguments are the schema, the slot, the route and the payload limit. The
// publication leaves out deletes, which would fail on a filter outside the key.
const prepareDDL = `
CREATE TRIGGER %2$I BEFORE INSERT ON %1$I.outbox FOR EACH ROW
	WHEN (NEW.route = %3$L AND (NEW.headers IS NOT NULL OR NEW.available_at IS NOT NULL OR octet_length(NEW.payload) > %4$L::integer))
	EXECUTE FUNCTION %1$I.cdc_refuse(%4$L);
CREATE TRIGGER %2$s_move BEFORE UPDATE OF route ON %1$I.outbox FOR EACH ROW
	WHEN (NEW.route = %3$L AND OLD.route <> %3$L) EXECUTE FUNCTION %1$I.cdc_refuse();
CREATE PUBLICATION %2$I FOR TABLE %1$I.outbox WHERE (route = %3$L), %1$I.outbox_cdc_heartbeat WITH (publish = 'insert')`

// undeliveredSQL counts the route's events up to a position that still hold their
// place in line. A delayed one holds none, and the relay sends it when it is due.
const undeliveredSQL = `SELECT
	(SELECT count(*) FROM (
		SELECT FROM @schema@.outbox o
		WHERE o.position > r.high_water AND o.position <= @bound::bigint AND o.route = r.route
		UNION ALL
		SELECT FROM @schema@.outbox_gap g JOIN @schema@.outbox o ON o.position BETWEEN g.first AND least(g.last, @bound::bigint)
		WHERE g.route = r.route AND o.route = r.route
		LIMIT 1) unsent),
	(SELECT count(*) FROM @schema@.outbox_parked p
	 WHERE p.route = r.route AND p.position <= @bound::bigint AND p.status <> 'SCHEDULED')
FROM @schema@.outbox_route r WHERE r.route = @route`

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
	if c.MaxPayload = cmp.Or(c.MaxPayload, leastMaxPayload); c.MaxPayload < leastMaxPayload || c.MaxPayload > mostMaxPayload {
		return h, fmt.Errorf("the payload limit is %d; it must be from %d to %d", c.MaxPayload, leastMaxPayload, mostMaxPayload)
	}
	err = a.until(ctx, c, func(tx *bounded.Tx) (_ string, err error) {
		if h, err = find(tx, c.Route); errors.Is(err, errNotHandedOver) {
			h, err = a.prepare(tx, c)
		}
		return "", err
	})
	switch {
	case err != nil:
		return h, err
	case h.State == Active && h.Health != "lost":
		return h, nil
	case h.State != Starting:
		return h, errors.New("its last hand-over is lost or stopping; stop that one first")
	}
	bound, err := a.makeSlot(ctx, c, h.Slot)
	if err != nil {
		return h, err
	}
	err = a.until(ctx, c, func(tx *bounded.Tx) (string, error) {
		if err := requireUnpaused(tx, c.Route); err != nil {
			return "", err
		}
		var unsent, parked int64
		if err := tx.Row(undeliveredSQL, bounded.Args{"route": c.Route, "bound": bound}).Scan(&unsent, &parked); err != nil {
			return "", err
		} else if parked > 0 {
			return fmt.Sprintf("parked events (%d) to be delivered or discarded", parked), nil
		} else if unsent > 0 {
			return "the relay to deliver the events that are older than the slot", nil
		}
		n, err := tx.Exec(`UPDATE @schema@.outbox_cdc SET state = 'active' WHERE slot = @slot AND state IN ('starting', 'active')`,
			bounded.Args{"slot": h.Slot})
		if err != nil {
			return "", err
		} else if n == 0 {
			return "", errors.New("the hand-over was stopped meanwhile")
		}
		h, err = find(tx, c.Route)
		return "", err
	})
	return h, err
}

func requireUnpaused(tx *bounded.Tx, route string) error {
	paused, err := tx.Exec(`SELECT FROM @schema@.outbox_pause WHERE route = @route`, bounded.Args{"route": route})
	if paused > 0 {
		return errors.New("the route is paused, and a connector would send regardless; resume it first")
	}
	return err
}

// prepare records a new hand-over. Its triggers wait for the outbox's writers, so
// no event that they would refuse can commit after the slot is made.
func (a *Admin) prepare(tx *bounded.Tx, c Change) (Handover, error) {
	h := Handover{Route: c.Route, Slot: slotName(c.Route), State: Starting}
	args := bounded.Args{"route": c.Route, "slot": h.Slot, "limit": c.MaxPayload}
	if err := requireUnpaused(tx, c.Route); err != nil {
		return h, err
	}
	var logical, known bool
	err := tx.Row(`SELECT current_setting('wal_level') = 'logical', EXISTS (SELECT FROM @schema@.outbox_route WHERE route = @route)`, args).
		Scan(&logical, &known)
	switch {
	case err != nil:
		return h, err
	case !logical:
		return h, errors.New("the server needs wal_level = logical, and a restart")
	case !known:
		return h, errors.New("there is no such route; check the name, and that its relay runs")
	}
	if _, err := tx.Exec(`INSERT INTO @schema@.outbox_cdc VALUES (@route, @slot, 'starting', @limit::integer)`, args); err != nil {
		return h, err
	}
	if err := c.record(tx, "debezium start"); err != nil {
		return h, err
	}
	return h, alter(tx, prepareDDL, string(a.db.Schema), h.Slot, c.Route, strconv.Itoa(c.MaxPayload))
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
		var ended bool
		err := tx.Row(`SELECT pg_snapshot_xmin(pg_current_snapshot()) > @fence::text::xid8, coalesce(max(position), 0) FROM @schema@.outbox`,
			bounded.Args{"fence": fence}).Scan(&ended, &bound)
		if !ended {
			return openTransactions, err
		}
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
