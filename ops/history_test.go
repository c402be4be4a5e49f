package ops_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

// pastSQL writes two hours in which $1 events a minute alternate between two
// routes. Route "b" was down from 70 to 30 minutes ago.
const pastSQL = `
	WITH past AS (
		SELECT m, date_trunc('minute', now()) - (120 - m) * interval '1 minute' AS at FROM generate_series(0, 119) m
	), events AS (
		INSERT INTO postern.outbox (position, created_at, occurred_at, event_version, route, id, source, topic, event_type, content_type, payload)
		SELECT m * $1::int + i, at + interval '1 second', at, 1, chr(97 + i % 2), m * $1::int + i, 's', 't', 'T', 'c', ''
		FROM past, generate_series(1, $1::int) i
	)
	INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line, created_at)
	SELECT route, m, 0, at, (m + 1) * $1::int, 0, at + interval '59 seconds'
	FROM past, unnest('{a,b}'::text[]) route WHERE route = 'a' OR m NOT BETWEEN 50 AND 89`

func TestHistoryShowsAnOutageThatIsOver(t *testing.T) {
	t.Parallel()
	for _, perMinute := range []int64{0, 10, 400} {
		url := testenv.Database(t)
		_, err := migrations.Up(t.Context(), url, "")
		require.NoError(t, err)
		testenv.Exec(t, url, pastSQL, perMinute)
		client, err := ops.New(url, ops.Config{})
		require.NoError(t, err)
		t.Cleanup(client.Close)
		status, err := client.Status(t.Context())
		require.NoError(t, err)
		status.At = testenv.Value[time.Time](t, url, "SELECT max(created_at) + '1 ms' FROM postern.outbox_checkpoint")

		history, err := client.History(t.Context(), status, 1)
		require.NoError(t, err)
		require.Len(t, history.Points, 60)
		assert.Equal(t, perMinute == 400, history.Estimated)
		for i, p := range history.Points {
			published, backlog := perMinute, int64(0)
			if i < 30 {
				published, backlog = perMinute/2, int64(11+i)*perMinute/2
			} else if i == 30 {
				published += 40 * perMinute / 2
			}
			slack := func(want int64) float64 {
				if !history.Estimated {
					return 0
				}
				return float64(want)/5 + float64(perMinute)/2
			}
			assert.InDelta(t, perMinute, p.Enqueued, slack(0), "minute %d", i)
			assert.InDelta(t, published, p.Published, slack(published), "minute %d", i)
			assert.InDelta(t, backlog, p.Backlog, slack(backlog), "minute %d", i)
		}
		_, err = client.History(t.Context(), status, 0)
		require.ErrorIs(t, err, ops.ErrInvalid)
	}
}

func TestHistoryDoesNotSpreadNewTroubleOverThePast(t *testing.T) {
	t.Parallel()
	url := testenv.Database(t)
	_, err := migrations.Up(t.Context(), url, "")
	require.NoError(t, err)
	testenv.Exec(t, url, pastSQL, 400)
	testenv.Exec(t, url, `SELECT setval('postern.outbox_position', 48000);
		SELECT postern.enqueue('a', 't', 'T', ''), postern.enqueue('a', 't', 'T', '', available_at => now() + '1 day')`)
	client, err := ops.New(url, ops.Config{})
	require.NoError(t, err)
	defer client.Close()
	status, err := client.Status(t.Context())
	require.NoError(t, err)
	history, err := client.History(t.Context(), status, 1)
	require.NoError(t, err)
	assert.Zero(t, history.Points[50].Backlog)
	assert.EqualValues(t, 1, history.Points[59].Backlog, "the delayed event is no backlog")
}
