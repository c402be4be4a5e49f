package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestDemoKeepsThePromisesAndCleansUp(t *testing.T) {
	t.Parallel()
	url := testenv.Database(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), url, 500, &out), out.String())

	require.Regexp(t, `committed +450\nrolled back +50\ndelivered +450\nduplicates absorbed +[1-9]\d*\nlost +0\nout of order +0\n`, out.String())
	require.Zero(t, testenv.Value[int](t, url, `SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'demo%'`))
}

func TestCheckFindsEachBrokenPromise(t *testing.T) {
	t.Parallel()
	pool, err := connect(t.Context(), testenv.Database(t), "public")
	require.NoError(t, err)
	defer pool.Close()
	_, err = pool.Exec(t.Context(), tablesSQL+`;
		CREATE TABLE inbox_event (duplicate_count integer);
		INSERT INTO acceptance VALUES ('first'), ('second'), ('lost');
		INSERT INTO sales_order (event_id, quote, revision) VALUES ('second', 'a', 2), ('first', 'a', 1), ('first', 'a', 1), ('invented', 'b', 1)`)
	require.NoError(t, err)

	got, err := (&demo{pool: pool}).check(t.Context(), time.Second)
	require.NoError(t, err)
	require.Equal(t, result{committed: 3, delivered: 3, lost: 1, invented: 1, repeated: 1, outOfOrder: 1, elapsed: time.Second}, got)
	for _, broken := range []result{{lost: 1}, {invented: 1}, {repeated: 1}, {outOfOrder: 1}} {
		require.Error(t, broken.report(io.Discard))
	}
}
