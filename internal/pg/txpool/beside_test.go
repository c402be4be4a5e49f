package txpool_test

import (
	"context"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg/txpool"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestEachPoolGetsOneConnectionBeyondItsLimit(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for range 2 { // The first keeps its further connection while the second gets one.
		db := testenv.Open(t, "pgx", testenv.PostgresURL(t))
		db.SetMaxOpenConns(1)
		conn, err := db.Conn(ctx)
		require.NoError(t, err)
		_, session, err := txpool.SQL(db).Beside().Begin(ctx, nil)
		require.NoError(t, err)
		t.Cleanup(func() {
			_ = session.Rollback(ctx)
			session.Release(ctx, true)
			_ = conn.Close()
		})
		assert.Equal(t, 1, db.Stats().MaxOpenConnections)

		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		_, _, err = txpool.SQL(db).Beside().Begin(brief, nil)
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 2, db.Stats().OpenConnections)
	}
}
