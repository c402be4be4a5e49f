package outboxdb

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/pg"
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
		if plain := r.Headers == "" && r.AvailableAt.IsZero(); !plain || len(r.Payload) > unlimitedPayloadBytes {
			entries = append(entries, entry{i, r.Route, plain, len(r.Payload)})
		}
	}
	if entries == nil {
		return ""
	}
	list, _ := json.Marshal(entries) // Strings and numbers always encode.
	return string(list)
}

// enqueueCall is the statements around one of the enqueue functions. The second does
// not call it if one of the limited rows is refused.
type enqueueCall struct{ always, unlessRefused string }

func newEnqueueCall(schema pg.Schema, call string) enqueueCall {
	const unlessRefused = `SELECT WHERE CASE WHEN @schema@.cdc_first_refused($%d::text) IS NULL THEN %s END`
	return enqueueCall{schema.SQL(`SELECT WHERE ` + call), schema.SQL(fmt.Sprintf(unlessRefused, strings.Count(call, "$")+1, call))}
}

func (c enqueueCall) run(ctx context.Context, tx pg.Tx, limited string, args ...any) (stored bool, err error) {
	if limited == "" {
		return pg.Affects(ctx, tx, c.always, args...)
	}
	return pg.Affects(ctx, tx, c.unlessRefused, append(args, limited)...)
}

// refusal returns the Refusal of the first limited row that has one, or nil.
func (in *Inserter) refusal(ctx context.Context, tx pg.Tx, rows []NewRow, limited string) error {
	const firstSQL = `@schema@.cdc_first_refused($1::text)`
	row := pg.QueryRow(ctx, tx, in.schema.SQL(`SELECT `+firstSQL), limited)
	if _, execOnly := row.(pg.InvalidTx); execOnly {
		refused, err := pg.Affects(ctx, tx, in.schema.SQL(`SELECT WHERE `+firstSQL+` IS NOT NULL`), limited)
		if refused {
			return &Refusal{Reason: "it takes no Headers, AvailableAt or Payload above its limit"}
		}
		return err
	}
	var first sql.Null[int]
	if err := row.Scan(&first); err != nil || !first.Valid {
		return err
	}
	switch r := &rows[first.V]; {
	case r.Headers != "":
		return &Refusal{r.Route, "it cannot send Headers"}
	case !r.AvailableAt.IsZero():
		return &Refusal{r.Route, "it cannot wait for AvailableAt"}
	default:
		return &Refusal{r.Route, fmt.Sprintf("its limit for a Payload is below %d bytes", len(r.Payload))}
	}
}
