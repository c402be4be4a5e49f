package outboxdb

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wire"
)

// Refusal says why a route cannot take a row. Only the database knows the routes that
// are handed to Debezium, whose triggers would abort the transaction.
type Refusal struct {
	// Route is empty if the transaction could not be asked which it is.
	Route  string
	Reason string
}

func (r *Refusal) Error() string { return "the route is handed to Debezium, and " + r.Reason }

// unlimitedPayloadBytes is the payload size that every such route takes.
const unlimitedPayloadBytes = 990_000

// limitedRows lists, as cdc_first_refused takes them, the rows that some routes refuse.
// Most calls have none, and get "".
func limitedRows(rows []NewRow) string {
	type entry struct {
		Index int    `json:"n"`
		Route string `json:"route"`
		Plain bool   `json:"plain"`
		Size  int    `json:"size"`
	}
	var entries []entry
	for i := range rows {
		r := &rows[i]
		plain := r.Headers == "" && r.AvailableAt.IsZero() && r.ExpiresAt.IsZero() && r.ContentType != wire.Tombstone
		if !plain || len(r.Payload) > unlimitedPayloadBytes {
			entries = append(entries, entry{i, r.Route, plain, len(r.Payload)})
		}
	}
	if entries == nil {
		return ""
	}
	list, _ := json.Marshal(entries) // Strings and numbers always encode.
	return string(list)
}

// renamedRows lists, as enqueued_formerly takes them, the rows of routes that have a
// former name. Most calls have none, and get "".
func (in *Inserter) renamedRows(rows []NewRow) string {
	var renamed []NewRow
	for i := range rows {
		if r := &rows[i]; in.formerly[r.Route] != "" {
			renamed = append(renamed, NewRow{
				Route: in.formerly[r.Route], ID: r.ID, Type: r.Type, Tenant: r.Tenant,
				AggregateType: r.AggregateType, AggregateID: r.AggregateID, AggregateVersion: r.AggregateVersion,
			})
		}
	}
	if renamed == nil {
		return ""
	}
	list, _ := json.Marshal(renamed) // Strings, numbers and zero times always encode.
	return string(list)
}

// insertChecks are the rows that the database must look at before it stores any.
type insertChecks struct{ limited, renamed string }

func (in *Inserter) checksOf(rows []NewRow) insertChecks {
	return insertChecks{limitedRows(rows), in.renamedRows(rows)}
}

func (c insertChecks) none() bool { return c == insertChecks{} }

// appendTo adds the two arguments of a checked statement.
func (c insertChecks) appendTo(args []any) []any {
	return append(args, cmp.Or(c.limited, "[]"), pg.Null(c.renamed))
}

// enqueueCall is the statements around one of the enqueue functions. The second calls
// it only if the checks pass.
type enqueueCall struct{ always, checked string }

func newEnqueueCall(schema pg.Schema, call string) enqueueCall {
	const checked = `SELECT WHERE CASE WHEN @schema@.cdc_first_refused($%d::text) IS NULL
		AND @schema@.enqueued_formerly($%d::text) IS NOT TRUE THEN %s END`
	n := strings.Count(call, "$")
	return enqueueCall{schema.SQL(`SELECT WHERE ` + call), schema.SQL(fmt.Sprintf(checked, n+1, n+2, call))}
}

func (c enqueueCall) run(ctx context.Context, tx pg.Tx, checks insertChecks, args ...any) (stored bool, err error) {
	if checks.none() {
		return pg.Affects(ctx, tx, c.always, args...)
	}
	return pg.Affects(ctx, tx, c.checked, checks.appendTo(args)...)
}

// refusal returns the Refusal of the first limited row that has one, or nil.
func (in *Inserter) refusal(ctx context.Context, tx pg.Tx, rows []NewRow, limited string) error {
	const firstSQL = `@schema@.cdc_first_refused($1::text)`
	row := pg.QueryRow(ctx, tx, in.schema.SQL(`SELECT `+firstSQL), limited)
	if _, execOnly := row.(pg.InvalidTx); execOnly {
		refused, err := pg.Affects(ctx, tx, in.schema.SQL(`SELECT WHERE `+firstSQL+` IS NOT NULL`), limited)
		if refused {
			return &Refusal{Reason: "it takes no tombstone, Headers, AvailableAt, ExpiresAt or Payload above its limit"}
		}
		return err
	}
	var first sql.Null[int]
	if err := row.Scan(&first); err != nil || !first.Valid {
		return err
	}
	return rows[first.V].refusal()
}

// refusal says why a route that is handed to Debezium has refused r.
func (r *NewRow) refusal() *Refusal {
	switch {
	case r.ContentType == wire.Tombstone:
		return &Refusal{r.Route, "it cannot send a tombstone"}
	case r.Headers != "":
		return &Refusal{r.Route, "it cannot send Headers"}
	case !r.AvailableAt.IsZero():
		return &Refusal{r.Route, "it cannot wait for AvailableAt"}
	case !r.ExpiresAt.IsZero():
		return &Refusal{r.Route, "it cannot heed ExpiresAt"}
	default:
		return &Refusal{r.Route, fmt.Sprintf("its limit for a Payload is below %d bytes", len(r.Payload))}
	}
}
