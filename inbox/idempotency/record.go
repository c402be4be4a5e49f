package idempotency

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/dbtx"
	"github.com/postern/postern/internal/pgschema"
)

const (
	// Format 1 let Do, which is what waits, store a record with no caller.
	claimSQL = `SELECT CASE WHEN outcome = 'CLAIMED' AND $5::boolean AND EXISTS (SELECT FROM @schema@.idempotency_record
	WHERE (tenant_id, idempotency_key, command_type, request_hash) = ('', $2::text, $3::text, $4::bytea))
	THEN 'NO_CALLER' ELSE outcome END, coalesce(http_status, 0), coalesce(http_headers, ''), body
FROM @schema@.claim_command($1::text, $2::text, $3::text, $4::bytea, $5::boolean, $6::float8)`
	completeSQL = `SELECT @schema@.complete_command($1::text, $2::text, $3::integer, $4::text, $5::bytea)`
	ownSQL      = ` AND @schema@.own_command($1::text, $2::text, $6::text)`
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
	schema                        pgschema.Name
	retention                     time.Duration
	claimSQL, completeSQL, ownSQL string
}

func newRecords(schemaName string, retention time.Duration) (records, error) {
	schema, err := pgschema.Parse(schemaName)
	if retention < 0 {
		err = fmt.Errorf("the Retention is %s; it must not be negative", retention)
	}
	return records{schema, cmp.Or(retention, defaultRetention), schema.SQL(claimSQL), schema.SQL(completeSQL), schema.SQL(completeSQL + ownSQL)}, err
}

// claim returns the command's stored response, or nil once tx holds its key.
func (r records) claim(ctx context.Context, tx core.Tx, c Command, rival onRival) (*response, error) {
	var outcome string
	var stored response
	hash := sha256.Sum256(c.Request)
	err := dbtx.QueryRow(ctx, tx, r.claimSQL, c.caller(), c.Key, c.Type, hash[:], bool(rival), r.retention.Seconds()).
		Scan(&outcome, &stored.status, &stored.headers, &stored.body)
	switch {
	case err != nil:
		return nil, r.schema.Explain(err)
	case outcome == "CLAIMED":
		return nil, nil
	case outcome == "COMPLETED":
		return &stored, nil
	case outcome == "CONFLICT":
		return nil, ErrConflict
	case outcome == "NO_CALLER":
		// Running it might repeat the effect, and replaying it might answer a stranger.
		return nil, fmt.Errorf("%w: one that named no caller, and whose record has yet to expire", ErrConflict)
	}
	return nil, ErrInProgress
}

// complete stores the response of a command that tx has claimed.
func (r records) complete(ctx context.Context, tx core.Tx, c Command, answer response) error {
	if len(answer.body)+len(answer.headers) > maxResponseBytes {
		return errResponseTooLarge
	}
	var held bool
	query, args := r.completeSQL, []any{c.caller(), c.Key, int64(answer.status), answer.headers, answer.body}
	// A Tenant alone may be any kind of scope, so it proves nothing about the owner.
	if c.Scope != "" && c.Tenant != "" {
		query, args = r.ownSQL, append(args, c.Tenant)
	}
	err := r.schema.Explain(dbtx.QueryRow(ctx, tx, query, args...).Scan(&held))
	if err == nil && !held {
		err = errors.New("the command rolled back its own record")
	}
	if err != nil {
		return fmt.Errorf("store the response: %w", err)
	}
	return nil
}
