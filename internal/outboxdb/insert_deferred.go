package outboxdb

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txpipe"
	"github.com/postern/postern/internal/wake"
)

// A bare insert cannot pass over a position that is in use, as one may be after a restore
// or a move to another server. Those stop the writers for longer than flowPause, so the
// first to go on call enqueue_row, which mends the sequence.
const flowPause = 100 * time.Millisecond

// errSetBack hides the unique violation, which a caller may take to mean that its work was done before.
var errSetBack = errors.New("the outbox's sequences were set back just now; try again, which mends them")

// The SQLSTATEs of a bare insert, and of enqueue_require.
const (
	uniqueViolation = "23505"
	raisedDuplicate = "PN030"
	raisedRefusal   = "PN031"
)

// raising is a statement that fails unless it stores its rows, and its form for when COMMIT follows.
type raising struct{ sql, spared string }

// newRaising takes a statement with @spare@ for a condition that is tested before any row is placed.
func newRaising(schema pg.Schema, sql string) raising {
	with := func(condition string) string { return schema.SQL(strings.Replace(sql, "@spare@", condition, 1)) }
	return raising{with("true"), with("@schema@.outbox_spare_order()")}
}

// raisingCall is an [enqueueCall] that raises.
type raisingCall struct{ always, checked raising }

func newRaisingCall(schema pg.Schema, call string) raisingCall {
	const checked = `SELECT @schema@.enqueue_require(CASE WHEN refused IS NULL AND @schema@.enqueued_formerly($%[2]d::text) IS NOT TRUE
		THEN %[3]s END, refused) FROM @schema@.cdc_first_refused($%[1]d::text) refused WHERE @spare@`
	n := strings.Count(call, "$")
	return raisingCall{
		newRaising(schema, `SELECT @schema@.enqueue_require(`+call+`, NULL) WHERE @spare@`),
		newRaising(schema, fmt.Sprintf(checked, n+1, n+2, call)),
	}
}

// deferredSQL has the statements of [Inserter.Deferred].
type deferredSQL struct {
	// bare is a plain INSERT, at two thirds of the cost of enqueue_row.
	bare      raising
	one, many raisingCall
}

func newDeferredSQL(schema pg.Schema) deferredSQL {
	return deferredSQL{newRaising(schema, insertSQL+` WHERE @spare@`), newRaisingCall(schema, enqueueRowSQL), newRaisingCall(schema, enqueueRowsSQL)}
}

// Deferred is [Inserter.Insert] as one statement for tx to send later, which keeps nothing
// of rows. If it fails, explain is given the error that Insert would return: nil for a duplicate.
func (in *Inserter) Deferred(tx *txpipe.Tx, rows []NewRow, explain func(error) error) (s txpipe.Statement, err error) {
	call, checks := in.deferred.one, in.checksOf(rows)
	if len(rows) == 1 {
		row := rows[0]
		row.Payload = bytes.Clone(row.Payload)
		s.Args, s.Size = row.args(), len(row.Payload)+len(row.Headers)
		if last := in.flowing.Load(); checks.none() && last != nil && time.Since(*last) < flowPause && tx.ClientEncoding() == "UTF8" {
			call.always, s.Args = in.deferred.bare, s.Args[:insertArgs]
		}
	} else {
		list, payloads, err := encodeRows(rows)
		if err != nil {
			return s, err
		}
		s.Args, s.Size, call = []any{list, payloads}, len(list)+len(payloads), in.deferred.many
	}
	statement := call.always
	if !checks.none() {
		statement, s.Args = call.checked, checks.appendTo(s.Args)
	}
	if s.SQL = statement.sql; slices.ContainsFunc(rows, NewRow.mayBeChecked) {
		s.CommitSQL = statement.spared
	}
	var refusals []*Refusal
	for i := 0; checks.limited != "" && i < len(rows); i++ {
		refusals = append(refusals, rows[i].refusal())
	}
	s.Done = in.stored
	s.Explain = func(err error) error { return explain(in.raised(err, refusals)) }
	return s, nil
}

func (in *Inserter) stored() {
	in.flowing.Store(new(time.Now()))
	wake.All()
}

// raised turns a deferred statement's error into that of [Inserter.Insert].
func (in *Inserter) raised(err error, refusals []*Refusal) error {
	raised, ok := errors.AsType[*pgconn.PgError](err)
	conflict := ok && raised.Code == uniqueViolation && raised.SchemaName == string(in.schema) && raised.TableName == "outbox"
	switch {
	case conflict && raised.ConstraintName == "outbox_pkey":
		in.flowing.Store(nil)
		return errSetBack
	case conflict, ok && raised.Code == raisedDuplicate:
		return nil
	case ok && raised.Code == raisedRefusal:
		if i, err := strconv.Atoi(raised.Detail); err == nil && i < len(refusals) {
			return refusals[i]
		}
	}
	return in.schema.Explain(err)
}

// mayBeChecked guesses whether outbox_place would have the row's order checked. A wrong
// guess costs only time.
func (r NewRow) mayBeChecked() bool {
	return r.Key != "" && (r.AggregateVersion == 0 || r.Key != r.AggregateID && r.Key != r.Tenant+":"+r.AggregateID)
}
