package core

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/pg"
)

// cdcPayloadBytes is the payload size that every route handed to Debezium takes.
const cdcPayloadBytes = 990_000

// firstRefusal is the row count that means that the first message is refused.
const firstRefusal = 2

// insertCall is the statements around one of the insert functions. They answer by
// their row count, so a transaction needs no method but ExecContext: 0 for a
// duplicate, 1 for stored, or firstRefusal plus the index of a message that its
// route cannot take because Debezium delivers it.
type insertCall struct{ plain, guarded string }

func newInsertCall(schema pg.Schema, call string) insertCall {
	const guarded = `SELECT FROM generate_series(1, coalesce(@schema@.cdc_first_refused($%d::text), %s::integer))`
	return insertCall{
		plain:   schema.SQL(`SELECT WHERE ` + call),
		guarded: schema.SQL(fmt.Sprintf(guarded, strings.Count(call, "$")+1, call)),
	}
}

func (c insertCall) exec(ctx context.Context, tx Tx, suspects string, args ...any) (sql.Result, error) {
	if suspects == "" {
		return tx.ExecContext(ctx, c.plain, args...)
	}
	return tx.ExecContext(ctx, c.guarded, append(args, suspects)...)
}

// cdcSuspects lists, as cdc_first_refused takes them, the messages that Debezium
// could not deliver. Only the database knows which routes it has. Most calls have
// no suspect, and get "".
func cdcSuspects(messages []Message) string {
	type suspect struct {
		N     int    `json:"n"`
		Route string `json:"route"`
		Plain bool   `json:"plain"`
		Size  int    `json:"size"`
	}
	var suspects []suspect
	for i := range messages {
		m := &messages[i]
		if plain := len(m.Headers) == 0 && m.AvailableAt.IsZero(); !plain || len(m.Payload) > cdcPayloadBytes {
			suspects = append(suspects, suspect{i + firstRefusal, m.Route, plain, len(m.Payload)})
		}
	}
	if suspects == nil {
		return ""
	}
	list, _ := json.Marshal(suspects) // Strings and numbers always encode.
	return string(list)
}

func cdcRefusal(m *Message) error {
	problem := fmt.Sprintf("its limit for a Payload is below %d bytes", len(m.Payload))
	if len(m.Headers) > 0 {
		problem = "it cannot send Headers"
	} else if !m.AvailableAt.IsZero() {
		problem = "it cannot wait for AvailableAt"
	}
	return fmt.Errorf("%w for route %q: the route is handed to Debezium, and %s", ErrInvalid, m.Route, problem)
}
