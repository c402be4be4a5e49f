package outboxdb

import (
	"strconv"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// Handover is a route that is handed to Debezium. The fields are those of debezium.Handover.
type Handover struct {
	Route, Slot, State, Health string
	LagBytes                   int64
	// Began is set while it is starting. The connector never sees older events.
	Began *time.Time
}

// Handovers returns them all, by route.
func Handovers(tx *bounded.Tx) ([]Handover, error) {
	return bounded.Structs[Handover](tx, `
		SELECT route, slot, state, health, coalesce(lag_bytes, 0) AS lag_bytes, CASE WHEN state = 'starting' THEN (
			SELECT p.created_at FROM @schema@.operation p
			WHERE p.action = '`+StartAction+`' AND p.detail -> 'filter' ->> 'route' = c.route ORDER BY p.id DESC LIMIT 1) END AS began
		FROM @schema@.outbox_cdc_slot c ORDER BY route`, nil)
}

// StartAction is that of the operation which records a hand-over.
const StartAction = "debezium start"

// The arguments are the schema, the slot, the route and the payload limit. The
// publication leaves out deletes, which would fail on a filter outside the key.
const prepareDDL = `
CREATE TRIGGER %2$I BEFORE INSERT ON %1$I.outbox FOR EACH ROW
	WHEN (NEW.route = %3$L AND (NEW.headers IS NOT NULL OR NEW.available_at IS NOT NULL OR NEW.expires_at IS NOT NULL
		OR NEW.content_type = '` + wire.Tombstone + `' OR octet_length(NEW.payload) > %4$L::integer))
	EXECUTE FUNCTION %1$I.cdc_refuse(%4$L);
CREATE TRIGGER %2$s_move BEFORE UPDATE OF route ON %1$I.outbox FOR EACH ROW
	WHEN (NEW.route = %3$L AND OLD.route <> %3$L) EXECUTE FUNCTION %1$I.cdc_refuse();
CREATE PUBLICATION %2$I FOR TABLE %1$I.outbox WHERE (route = %3$L), %1$I.outbox_cdc_heartbeat WITH (publish = 'insert')`

// The arguments are the schema and the slot.
const removeDDL = `
DROP TRIGGER IF EXISTS %2$I ON %1$I.outbox;
DROP TRIGGER IF EXISTS %2$s_move ON %1$I.outbox;
DROP PUBLICATION IF EXISTS %2$I`

// BeginHandover stores a hand-over as starting, with its publication and triggers. Those
// wait for the outbox's writers, so no event that they would refuse can commit later.
func BeginHandover(tx *bounded.Tx, route, slot string, maxPayload int) error {
	_, err := tx.Exec(`INSERT INTO @schema@.outbox_cdc VALUES (@route, @slot, 'starting', @limit::integer)`,
		bounded.Args{"route": route, "slot": slot, "limit": maxPayload})
	if err != nil {
		return err
	}
	return alter(tx, prepareDDL, slot, route, strconv.Itoa(maxPayload))
}

// HandoverLimit returns the largest payload that a route takes while it is handed over.
func HandoverLimit(tx *bounded.Tx, route string) (int, error) {
	return bounded.Value[int](tx, `SELECT max_payload FROM @schema@.outbox_cdc WHERE route = @route`, bounded.Args{"route": route})
}

// ActivateHandover leaves the route to the connector. It reports false if the
// hand-over has been stopped or lost.
func ActivateHandover(tx *bounded.Tx, slot string) (bool, error) {
	n, err := tx.Exec(`UPDATE @schema@.outbox_cdc SET state = 'active' WHERE slot = @slot AND state IN ('starting', 'active')`, bounded.Args{"slot": slot})
	return n > 0, err
}

// StopHandover gives the route back to the relay. It reports false if that was done already.
func StopHandover(tx *bounded.Tx, slot string) (bool, error) {
	n, err := tx.Exec(`UPDATE @schema@.outbox_cdc SET state = 'stopping' WHERE slot = @slot AND state <> 'stopping'`, bounded.Args{"slot": slot})
	return n > 0, err
}

// EndHandover undoes [BeginHandover].
func EndHandover(tx *bounded.Tx, slot string) error {
	if _, err := tx.Exec(`DELETE FROM @schema@.outbox_cdc WHERE slot = @slot`, bounded.Args{"slot": slot}); err != nil {
		return err
	}
	return alter(tx, removeDDL, slot)
}

// alter runs DDL on the outbox table, and fills in the schema and the arguments as
// PostgreSQL's format does. Writers queue behind its lock, so it gives up quickly.
func alter(tx *bounded.Tx, ddl string, args ...string) error {
	statements, err := bounded.Value[string](tx, `SELECT format(@ddl, VARIADIC @args::text[])`,
		bounded.Args{"ddl": ddl, "args": append([]string{string(tx.Schema)}, args...)})
	if err == nil {
		_, err = tx.Raw.Exec(tx.Context(), "SET LOCAL lock_timeout = '200ms'; "+statements)
	}
	return err
}

// Heartbeat returns the statement that a connector runs so that its slot moves on
// while its route is idle.
func Heartbeat(schema pg.Schema) string {
	return schema.SQL(`WITH old AS (DELETE FROM @schema@.outbox_cdc_heartbeat) INSERT INTO @schema@.outbox_cdc_heartbeat DEFAULT VALUES`)
}
