package migrations_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

func TestUpgradeRecordsWhatFormat1MayHaveDeleted(t *testing.T) {
	t.Parallel()
	const deleteOne = `DELETE FROM postern.inbox_event WHERE event_id = '2';`
	for name, tt := range map[string]struct {
		before string
		want   bool
	}{
		"nothing deleted":    {},
		"the default period": {`UPDATE postern.inbox_event SET processed_at = now() - interval '60 days';`, true},
		"a shorter period":   {deleteOne, true},
		"an operator":        {deleteOne + `INSERT INTO postern.operation (action, actor, reason, detail) VALUES ('forget', '', '', '{"changed": 1}');`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testenv.Database(t)
			scripts, err := migrations.Scripts("")
			require.NoError(t, err)
			for _, script := range scripts[:8] {
				testenv.Exec(t, db, script.SQL)
			}
			testenv.Exec(t, db, `INSERT INTO postern.inbox_consumer VALUES ('c', now());
				INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, payload_hash, processed_at)
				SELECT 'c', '', g, '', 'PROCESSED', '', now() FROM generate_series(1, 2) g;`+tt.before+`SELECT pg_stat_force_next_flush()`)
			_, err = migrations.Up(t.Context(), db, "")
			require.NoError(t, err)
			assert.Equal(t, tt.want, testenv.Value[bool](t, db, `SELECT EXISTS (SELECT FROM postern.inbox_cutoff)`))
		})
	}
}
