package idempotency

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
)

const (
	// Format 1 let Do, which is what waits, store a record with no caller.
	claimSQL = `SELECT CASE WHEN outcome = 'CLAIMED' AND $5::boolean AND EXISTS (SELECT FROM @schema@.idempotency_record
	WHERE (tenant_id, idempotency_key, command_type, request_hash) = ('', $2::text, $3::text, $4::bytea))
	THEN 'NO_CALLER' ELSE outcome END, coalesce(http_status, 0), coalesce(http_headers, ''), body,
	CASE outcome WHEN 'CLAIMED' THEN @schema@.guard_transaction($7::text) ELSE '' END
FROM @schema@.claim_command($1::text, $2::text, $3::text, $4::bytea, $5::boolean, $6::float8)`
	completeSQL = `SELECT @schema@.complete_command($1::text, $2::text, $3::integer, $4::text, $5::bytea)
	AND @schema@.close_guard($6::text::refcursor)`
	foreignSQL = `SELECT EXISTS (SELECT FROM @schema@.idempotency_record
	WHERE tenant_id = $1::text AND idempotency_key = $2::text AND owner_tenant NOT IN ('', $3::text))`
	ownSQL = ` AND @schema@.own_command($1::text, $2::text, $7::text)`
)

const defaultRetention = 7 * 24 * time.Hour

var errResponseTooLarge = fmt.Errorf("the response is over the limit of %d bytes", maxResponseBytes)

// response is a command's stored answer. Only HTTP uses status and headers.
type response struct {
	status  int
	headers string
	body    []byte
}

// onRival says what a claim does while another transaction holds the key.
type onRival bool

const (
	waitForRival onRival = true
	yieldToRival onRival = false
)

// records reads and writes idempotency_record.
type records struct {
	schema                        pg.Schema
	retention                     time.Duration
	claimSQL, completeSQL, ownSQL string
}

func newRecords(schemaName string, retention time.Duration) (records, error) {
	schema, err := pg.ParseSchema(schemaName)
	if retention < 0 {
		err = fmt.Errorf("the Retention is %s; it must not be negative", retention)
	}
	return records{schema, cmp.Or(retention, defaultRetention), schema.SQL(claimSQL), schema.SQL(completeSQL), schema.SQL(completeSQL + ownSQL)}, err
}

var guards atomic.Uint64

// guardName is new each time, since commands can nest.
func guardName() string { return "postern_command_" + strconv.FormatUint(guards.Add(1), 10) }

// claim returns the command's stored response, or else a guard once tx holds its
// key. tx cannot commit before complete.
func (r records) claim(ctx context.Context, tx core.Tx, c Command, rival onRival) (*response, *txguard.Guard, error) {
	var outcome, opened string
	var stored response
	hash, name := sha256.Sum256(c.Request), guardName()
	err := pg.QueryRow(ctx, tx, r.claimSQL, c.caller(), c.Key, c.Type, hash[:], bool(rival), r.retention.Seconds(), name).
		Scan(&outcome, &stored.status, &stored.headers, &stored.body, &opened)
	switch {
	case err != nil:
		return nil, nil, r.schema.Explain(err)
	case outcome == "CLAIMED":
		return nil, txguard.Opened(name, opened), nil
	case outcome == "COMPLETED":
		if err := r.requireOwn(ctx, tx, c); err != nil {
			return nil, nil, err
		}
		return &stored, nil, nil
	case outcome == "CONFLICT":
		return nil, nil, cmp.Or(r.requireOwn(ctx, tx, c), ErrConflict)
	case outcome == "NO_CALLER":
		// Running it might repeat the effect, and replaying it might answer a stranger.
		return nil, nil, fmt.Errorf("%w: one that named no caller, and whose record has yet to expire", ErrConflict)
	}
	return nil, nil, ErrInProgress
}

// requireOwn keeps a tenant from the record of another whose caller has the same
// scope. It is a statement of its own, to see a rival that the claim waited for.
func (r records) requireOwn(ctx context.Context, tx core.Tx, c Command) error {
	if c.Scope == "" || c.Tenant == "" {
		return nil
	}
	var foreign bool
	err := pg.QueryRow(ctx, tx, r.schema.SQL(foreignSQL), c.Scope, c.Key, c.Tenant).Scan(&foreign)
	if foreign {
		return fmt.Errorf("%w: another tenant has used the key under the same Scope; make the tenant part of the Scope", ErrInvalid)
	}
	return r.schema.Explain(err)
}

// complete stores the response of a command that tx has claimed, and closes its guard.
func (r records) complete(ctx context.Context, tx core.Tx, g *txguard.Guard, c Command, answer response) error {
	if len(answer.body)+len(answer.headers) > maxResponseBytes {
		return errResponseTooLarge
	}
	var held bool
	query, args := r.completeSQL, []any{c.caller(), c.Key, int64(answer.status), answer.headers, answer.body, g.Name}
	// A Tenant alone may be any kind of scope, so it proves nothing about the owner.
	// The empty owner tells erasure that the scope is no tenant, as a status does.
	if c.Scope != "" && (c.Tenant != "" || answer.status == 0) {
		query, args = r.ownSQL, append(args, c.Tenant)
	}
	err := g.Aside(ctx, tx, func() error { return r.schema.Explain(pg.QueryRow(ctx, tx, query, args...).Scan(&held)) })
	if err == nil && !held {
		err = errors.New("the command rolled back its own record")
	}
	if err != nil {
		return fmt.Errorf("store the response: %w", err)
	}
	return nil
}
