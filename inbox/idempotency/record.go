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
	claimSQL = `SELECT outcome, coalesce(http_status, 0), coalesce(http_headers, ''), body
FROM @schema@.claim_command($1::text, $2::text, $3::text, $4::bytea, $5::boolean, $6::float8)`
	completeSQL = `SELECT @schema@.complete_command($1::text, $2::text, $3::integer, $4::text, $5::bytea)`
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
	schema                pgschema.Name
	retention             time.Duration
	claimSQL, completeSQL string
}

func newRecords(schemaName string, retention time.Duration) (records, error) {
	schema, err := pgschema.Parse(schemaName)
	if retention < 0 {
		err = fmt.Errorf("the Retention is %s; it must not be negative", retention)
	}
	return records{schema, cmp.Or(retention, defaultRetention), schema.SQL(claimSQL), schema.SQL(completeSQL)}, err
}

// claim returns the command's stored response, or nil once tx holds its key.
func (r records) claim(ctx context.Context, tx core.Tx, c Command, rival onRival) (*response, error) {
	var outcome string
	var stored response
	hash := sha256.Sum256(c.Request)
	err := dbtx.QueryRow(ctx, tx, r.claimSQL, c.Tenant, c.Key, c.Type, hash[:], bool(rival), r.retention.Seconds()).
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
	}
	return nil, ErrInProgress
}

// complete stores the response of a command that tx has claimed.
func (r records) complete(ctx context.Context, tx core.Tx, c Command, answer response) error {
	if len(answer.body)+len(answer.headers) > maxResponseBytes {
		return errResponseTooLarge
	}
	var held bool
	err := dbtx.QueryRow(ctx, tx, r.completeSQL, c.Tenant, c.Key, int64(answer.status), answer.headers, answer.body).Scan(&held)
	if err == nil && !held {
		err = errors.New("the command rolled back its own record")
	}
	if err != nil {
		return fmt.Errorf("store the response: %w", err)
	}
	return nil
}
