package inboxdb

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpipe"
)

const (
	// Format 1 let Do, which is what waits, store a record with no caller.
	claimSQL = `SELECT CASE WHEN outcome = 'CLAIMED' AND $5::boolean AND EXISTS (SELECT FROM @schema@.idempotency_record
	WHERE (tenant_id, idempotency_key, command_type, request_hash) = ('', $2::text, $3::text, $4::bytea))
	THEN 'NO_CALLER' ELSE outcome END, coalesce(http_status, 0), coalesce(http_headers, ''), body,
	CASE outcome WHEN 'CLAIMED' THEN @schema@.guard_transaction($7::text) ELSE '' END
FROM @schema@.claim_command($1::text, $2::text, $3::text, $4::bytea, $5::boolean, $6::float8)`
	completeSQL = `@schema@.complete_command($1::text, $2::text, $3::integer, $4::text, $5::bytea)`
	ownSQL      = completeSQL + ` AND @schema@.own_command($1::text, $2::text, $6::text)`
	foreignSQL  = `SELECT EXISTS (SELECT FROM @schema@.idempotency_record
	WHERE tenant_id = $1::text AND idempotency_key = $2::text AND owner_tenant NOT IN ('', $3::text))`
)

// completion is a statement that stores a response. The first form also closes a guard,
// and says whether the record was there. The second raises if it was not.
type completion struct{ closing, raising string }

func newCompletion(schema pg.Schema, calls string, args int) completion {
	return completion{
		schema.SQL(`SELECT ` + calls + ` AND @schema@.close_guard($` + strconv.Itoa(args+1) + `::text::refcursor)`),
		schema.SQL(`SELECT ` + calls + ` OR @schema@.command_lost()`),
	}
}

// Records reads and writes the records of idempotent commands.
type Records struct {
	schema               pg.Schema
	retention            time.Duration
	claimSQL, foreignSQL string
	complete, own        completion
}

// NewRecords returns Records that are kept for at least the given time.
func NewRecords(schema pg.Schema, retention time.Duration) *Records {
	return &Records{
		schema, retention, schema.SQL(claimSQL), schema.SQL(foreignSQL), newCompletion(schema, completeSQL, 5), newCompletion(schema, ownSQL, 6),
	}
}

// Command has the fields of idempotency.Command, which documents them.
type Command struct {
	Tenant, Scope, Key, Type string
	Request                  []byte
}

// caller is what a record's key belongs to.
func (c Command) caller() string { return cmp.Or(c.Scope, c.Tenant) }

// Response is a command's stored answer. Only HTTP uses Status and Headers.
type Response struct {
	Status  int
	Headers string
	Body    []byte
}

// ClaimOutcome is what a claim found. Any but those below means that the key's
// command is in progress.
type ClaimOutcome string

const (
	// Claimed means that the transaction now holds the key.
	Claimed ClaimOutcome = "CLAIMED"
	// Completed means that the command has a response.
	Completed ClaimOutcome = "COMPLETED"
	// KeyReused means that the key has a record of another type or request.
	KeyReused ClaimOutcome = "CONFLICT"
	// NoCaller means that format 1 stored the command without a caller.
	NoCaller ClaimOutcome = "NO_CALLER"
	// OtherTenant means that the record is that of another tenant with the same scope.
	OtherTenant ClaimOutcome = "OTHER_TENANT"
)

// Claim is the result of [Records.Claim].
type Claim struct {
	Outcome ClaimOutcome
	// Guard is set if the key is [Claimed]. It stops any commit before [Records.Complete].
	Guard *txguard.Guard
	// Response is set if the command is [Completed].
	Response Response
}

var commandGuards atomic.Uint64

// newGuardName is new each time, since commands can nest.
func newGuardName() string { return "postern_command_" + strconv.FormatUint(commandGuards.Add(1), 10) }

// Claim takes a command's key. With wait, it waits for a transaction that holds it.
//
// Where tx shows each statement, the guard is opened only before the first that might end
// it. Most commands send none. The caller takes that back with [txpipe.Tx.BeforeRisk].
func (r *Records) Claim(ctx context.Context, tx pg.Tx, c Command, wait bool) (claim Claim, err error) {
	hash := sha256.Sum256(c.Request)
	var guard, opened string
	piped, watched := txpipe.Watched(tx)
	if !watched {
		guard = newGuardName()
	}
	err = pg.QueryRow(ctx, tx, r.claimSQL, c.caller(), c.Key, c.Type, hash[:], wait, r.retention.Seconds(), guard).
		Scan((*string)(&claim.Outcome), &claim.Response.Status, &claim.Response.Headers, &claim.Response.Body, &opened)
	claim.Guard = txguard.Opened(guard, opened)
	if err == nil && (claim.Outcome == Completed || claim.Outcome == KeyReused) && c.Scope != "" && c.Tenant != "" {
		// A statement of its own sees a rival that the claim waited for.
		var foreign bool
		if err = pg.QueryRow(ctx, tx, r.foreignSQL, c.Scope, c.Key, c.Tenant).Scan(&foreign); foreign {
			claim = Claim{Outcome: OtherTenant}
		}
	}
	if g := claim.Guard; g != nil && watched {
		piped.BeforeRisk(func(ctx context.Context) error { return r.openGuard(ctx, piped, g) })
	}
	return claim, r.schema.Explain(err)
}

func (r *Records) openGuard(ctx context.Context, piped *txpipe.Tx, g *txguard.Guard) (err error) {
	name, tx := newGuardName(), pg.PgxTx{Tx: piped}
	// An aborted transaction can only roll back past the claim, which would drop the guard.
	if piped.Status() == 'T' {
		err = g.Aside(ctx, tx, func() error {
			_, err := tx.ExecContext(ctx, r.schema.SQL(`SELECT @schema@.guard_transaction($1::text)`), name)
			return err
		})
	}
	if err == nil {
		g.Name = name
	}
	return err
}

// Complete stores the response of a command that tx has claimed, and closes its guard. If
// that was never opened, the response travels with the next statement.
func (r *Records) Complete(ctx context.Context, tx pg.Tx, g *txguard.Guard, c Command, answer Response) error {
	if g.Name == "" {
		answer.Body = bytes.Clone(answer.Body)
	}
	statement, args := r.complete, []any{c.caller(), c.Key, int64(answer.Status), answer.Headers, answer.Body}
	// A Tenant alone may be any kind of scope, so it proves nothing about the owner.
	// The empty owner tells erasure that the scope is no tenant, as a status does.
	if c.Scope != "" && (c.Tenant != "" || answer.Status == 0) {
		statement, args = r.own, append(args, c.Tenant)
	}
	if piped, ok := txpipe.Of(tx); ok && g.Name == "" {
		piped.BeforeRisk(nil)
		store := func() error {
			return piped.Defer(ctx, txpipe.Statement{SQL: statement.raising, Args: args, Size: len(answer.Body), Explain: r.schema.Explain})
		}
		switch undisturbed, err := g.Undisturbed(ctx, tx); {
		case err != nil:
			return err
		case undisturbed:
			return store()
		}
		return g.Aside(ctx, tx, store)
	}
	var held bool
	err := g.Aside(ctx, tx, func() error {
		return r.schema.Explain(pg.QueryRow(ctx, tx, statement.closing, append(args, g.Name)...).Scan(&held))
	})
	if err == nil && !held {
		return errors.New("the command rolled back its own record")
	}
	return err
}
