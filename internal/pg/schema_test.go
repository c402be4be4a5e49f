package pg_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/pg"
)

func TestExplainAdvisesOnce(t *testing.T) {
	t.Parallel()
	schema := pg.Schema(pg.DefaultSchema)
	for _, code := range []string{"42501", "42883"} {
		once := schema.Explain(&pgconn.PgError{Code: code})
		assert.ErrorContains(t, once, "postern migrate")
		assert.EqualError(t, schema.Explain(once), once.Error())
	}
}
