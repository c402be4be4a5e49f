package outboxdb_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// The statistics are from before the backlog, of rows that lie where retention left room.
// By them, it is cheapest to sort all that follows the mark.
func TestBulkReadTouchesOnlyItsPageWhateverTheStatistics(t *testing.T) {
	t.Parallel()
	const old, backlog, page = 2000, 20_000, 2000
	const insert = `INSERT INTO postern.outbox (position, route, id, source, topic, event_type, event_version, content_type, occurred_at, payload)
		SELECT i, 'r', i, 'test', 't', 'T', 1, 'text/plain', now(), convert_to(repeat('x', 300), 'UTF8') FROM generate_series($1::integer, $2::integer) i`
	o := outboxtest.New(t)
	testenv.Exec(t, o.URL, `ALTER TABLE postern.outbox SET (autovacuum_enabled = off)`)
	testenv.Exec(t, o.URL, insert+` ORDER BY md5(i::text)`, 1, old)
	testenv.Exec(t, o.URL, `ANALYZE postern.outbox`)
	testenv.Exec(t, o.URL, insert, old+1, old+backlog)
	testenv.Exec(t, o.URL, `SELECT setval('postern.outbox_position', $1)`, old+backlog)

	db, rows := open(t, o.URL), 0
	pass := outboxdb.Pass{Routes: []string{"r"}, High: old, Bulk: page}
	require.NoError(t, db.Read(t.Context(), pass, func(cursor.Page, outboxdb.Anchor) {}, func(*outboxdb.Row) { rows++ }))
	require.Equal(t, page, rows)
	db.Close() // A session reports its counts as it ends.

	var touched int
	testenv.Eventually(t, "the read's counts", func() bool {
		require.NoError(t, o.Pool.QueryRow(t.Context(),
			`SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'postern.outbox'::regclass`).Scan(&touched))
		return touched >= page
	})
	require.Less(t, touched, 3*page)
}
