package migrations_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

func TestUpgradeGivesEachSourceItsOwnLine(t *testing.T) {
	t.Parallel()
	db, _ := stopBefore(t, "_positions.sql")
	const arrival = `format('(c,%s,%s,T,42,"",,,,,,,,,)', $1::text, $2::text)::postern.inbox_arrival`
	for _, m := range [][]any{{"shop", "1", "DEAD"}, {"bank", "2", "HELD"}, {"shop", "3", "HELD"}, {"bank", "4", "HELD"}} {
		testenv.Exec(t, db, `SELECT postern.inbox_park(`+arrival+`, '{}', '', $3, NULL, 0, NULL, NULL, false)`, m...)
	}
	const dueSQL = `SELECT coalesce(string_agg(event_id, ' '), '') FROM postern.inbox_parked WHERE next_attempt_at IS NOT NULL`
	require.Empty(t, testenv.Value[string](t, db, dueSQL))

	_, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	assert.Equal(t, "2", testenv.Value[string](t, db, dueSQL))
	for source, want := range map[string]string{"shop": "held", "bank": "held", "other": "run"} {
		assert.Equal(t, want, testenv.Value[string](t, db, `SELECT postern.inbox_admit(`+arrival+`, false, false, '0')`, source, "new"), source)
	}
}
