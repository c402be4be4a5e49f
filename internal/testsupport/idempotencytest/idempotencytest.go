// Package idempotencytest checks an idempotency store on any kind of transaction.
package idempotencytest

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// Beginner begins a transaction.
type Beginner func(t *testing.T) (tx core.Tx, commit func() error)

// Effect is a command that leaves a row, then answers.
func Effect(tx core.Tx, name string, response []byte, failure error) func(context.Context) ([]byte, error) {
	return func(ctx context.Context) ([]byte, error) {
		_, err := tx.ExecContext(ctx, `INSERT INTO effect VALUES ($1)`, name)
		return response, errors.Join(err, failure)
	}
}

// LifeOfAKey fails, runs, repeats and conflicts. It commits after every call,
// whatever the outcome, as a careless caller would. The database at url needs a
// table effect (name text).
func LifeOfAKey(t *testing.T, store *idempotency.Store, url, name string, begin Beginner) {
	effects := func() int { return testenv.Value[int](t, url, `SELECT count(*) FROM effect WHERE name = $1`, name) }
	do := func(c idempotency.Command, response []byte, failure error) (idempotency.Result, error) {
		tx, commit := begin(t)
		result, err := store.Do(t.Context(), tx, c, Effect(tx, name, response, failure))
		require.NoError(t, commit())
		return result, err
	}
	c := idempotency.Command{Tenant: "a", Key: name + ` 'é"`, Type: "Pay", Request: []byte("5")}
	response, declined := []byte("\x00\xff\\x"), errors.New("declined")

	_, err := do(c, response, declined)
	require.ErrorIs(t, err, declined)
	require.Zero(t, effects())

	for _, replayed := range []bool{false, true} {
		result, err := do(c, response, nil)
		require.NoError(t, err)
		assert.Equal(t, idempotency.Result{Response: response, Replayed: replayed}, result)
	}
	otherRequest, otherType, otherTenant := c, c, c
	otherRequest.Request, otherType.Type, otherTenant.Tenant = []byte("6"), "Refund", "b"
	for _, c := range []idempotency.Command{otherRequest, otherType} {
		result, err := do(c, nil, nil)
		require.ErrorIs(t, err, idempotency.ErrConflict)
		assert.Zero(t, result)
	}
	require.Equal(t, 1, effects())

	for _, replayed := range []bool{false, true} {
		result, err := do(otherTenant, nil, nil)
		require.NoError(t, err)
		assert.Empty(t, result.Response)
		assert.Equal(t, replayed, result.Replayed)
	}
	assert.Equal(t, 2, effects())
}
