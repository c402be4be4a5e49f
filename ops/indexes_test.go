package ops_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/erasure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// generation is how many events the tables hold at a time. The nth has the position
// 256n and is n seconds after the first, so they span several eras of both indexes.
const generation = 10_000

// storeEvents adds events to the log and the inbox. Each has an aggregate of its own,
// named by an expression in n, and shares a random correlation id with one that is 2,500 away.
func storeEvents(r *opstest.Rig, first, last int, aggregate string) {
	r.Inbox.Exec(fmt.Sprintf(`
		WITH e AS (
			SELECT n, lpad(n::text, 9, '0') AS id, timestamptz '2020-01-01Z' + n * interval '1 s' AS at,
			       md5((n / 5000 * 2500 + n %% 2500)::text) AS correlation
			FROM generate_series(%d, %d) n
		), sent AS (
			INSERT INTO postern.outbox (position, created_at, occurred_at, event_version, route, id, source, topic, event_type,
				content_type, aggregate_id, aggregate_version, correlation_id, causation_id, payload)
			SELECT 256 * n, at, at, 1, 'q', id, 's', 't', 'T', 'c', %s, 1, correlation, 'cause', '' FROM e)
		INSERT INTO postern.inbox_event (processed_at, consumer, source_service, event_id, event_type, status, payload_hash, correlation_id)
		SELECT at, 'c' || n / 2500 %% 2, 's', id, 'T', 'PROCESSED', '', correlation FROM e`, first, last, aggregate))
}

func TestSearchesStayCheapAsRetentionTurnsTheTablesOver(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`INSERT INTO postern.inbox_consumer VALUES ('c0', now()), ('c1', now()); SELECT setval('postern.outbox_position', 1 << 30)`)
	// Two rows outlive every turn: a dead event, and a message that is not finished.
	r.Inbox.Exec(`
		INSERT INTO postern.outbox (position, occurred_at, event_version, route, id, source, topic, event_type, content_type, correlation_id, payload)
		VALUES (1, now(), 1, 'q', 'old', 's', 't', 'T', 'c', 'old', '');
		INSERT INTO postern.outbox_parked (position, route, status) VALUES (1, 'q', 'DEAD');
		INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, payload_hash, correlation_id)
		VALUES ('c0', 's', 'old', 'T', 'DEAD', '', 'old')`)
	const step = generation / 2
	for first := step; first <= 4*generation; first += step {
		storeEvents(r, first, first+step-1, `md5('a' || n)`)
		r.Inbox.Exec(fmt.Sprintf(`INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line, created_at)
			VALUES ('q', %[1]d, 1, now(), 256 * %[1]d, 0, '2020-01-01Z')`, first+step-1))
		keep := time.Since(time.Date(2020, 1, 1, 0, 0, first-step-100, 0, time.UTC))
		_, err := r.Client.Retain(t.Context(), ops.Cleanup{Outbox: keep, Inbox: keep})
		require.NoError(t, err)
		r.Inbox.Exec(`VACUUM postern.outbox, postern.inbox_event`)
	}
	require.InDelta(t, generation, r.Inbox.Count("postern.outbox"), 200)
	require.InDelta(t, generation, r.Inbox.Count("postern.inbox_event"), 200)

	aggregate, correlation := testenv.Value[string](t, r.Inbox.URL, `SELECT md5('a40007')`), testenv.Value[string](t, r.Inbox.URL, `SELECT md5('20007')`)
	events := func(f outboxdb.Filter) func(*bounded.Tx) (int, error) {
		return func(tx *bounded.Tx) (int, error) {
			return length(outboxdb.FindEvents(tx, outboxdb.Cursors{}, f, outboxdb.Walk{Limit: 10}))
		}
	}
	messages := func(correlation string) func(*bounded.Tx) (int, error) {
		return func(tx *bounded.Tx) (int, error) {
			return length(inboxdb.Find(tx, inboxdb.Filter{CorrelationID: correlation}, inboxdb.Walk{Limit: 10}))
		}
	}
	db, err := bounded.Open(r.Inbox.URL, "", testenv.Patience)
	require.NoError(t, err)
	defer db.Close()
	for name, search := range map[string]struct {
		want int
		run  func(*bounded.Tx) (int, error)
	}{
		"aggregate":          {1, events(outboxdb.Filter{AggregateID: aggregate, Route: "q"})},
		"correlation":        {2, events(outboxdb.Filter{CorrelationID: correlation, Route: "q"})},
		"oldest event":       {1, events(outboxdb.Filter{CorrelationID: "old"})},
		"messages":           {2, messages(correlation)},
		"unfinished message": {1, messages("old")},
		"effects": {2, func(tx *bounded.Tx) (int, error) {
			return length(outboxdb.Effects(tx, []string{correlation, "none"}, nil, 10))
		}},
		"erasure": {1, func(tx *bounded.Tx) (int, error) {
			return length(outboxdb.Subjects(tx, erasure.Subject{AggregateID: aggregate}))
		}},
		"reconciliation": {1, func(tx *bounded.Tx) (int, error) {
			lacking, _, err := outboxdb.FindLacking(tx, fmt.Sprintf(`(SELECT '%s' AS aggregate_id, 'q' AS route,
				generate_series(0, 2) AS aggregate_version, now() AS changed_at)`, aggregate), time.Time{}, 10)
			return len(lacking), err
		}},
	} {
		// The server may switch to a generic plan at a statement's sixth run.
		for range 7 {
			require.NoError(t, db.Read(t.Context(), func(tx *bounded.Tx) error {
				before := rowsVisited(t, tx, "outbox", "inbox_event")
				found, err := search.run(tx)
				require.NoError(t, err, name)
				require.Equal(t, search.want, found, name)
				require.Less(t, rowsVisited(t, tx, "outbox", "inbox_event")-before, 100, name)
				return nil
			}))
		}
	}
}

func TestCausesReadOnlyTheFailedEventsAndTheIDsOfSamples(t *testing.T) {
	t.Parallel()
	const codes, dead = 7, generation / 10
	r := opstest.New(t)
	storeEvents(r, 1, generation, `'a' || n`)
	r.Inbox.Exec(fmt.Sprintf(`
		INSERT INTO postern.outbox_parked (position, route, status, last_error_code, last_error_message)
		SELECT 256 * n, 'q', CASE WHEN n %% 10 = 0 THEN 'DEAD' ELSE 'HELD' END, CASE WHEN n %% 10 = 0 THEN 'code' || n %% %d END, 'no order ' || n
		FROM generate_series(1, %d) n;
		ANALYZE postern.outbox, postern.outbox_parked`, codes, generation))
	db, err := bounded.Open(r.Inbox.URL, "", testenv.Patience)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Read(t.Context(), func(tx *bounded.Tx) error {
		causes, err := outboxdb.Causes(tx)
		require.NoError(t, err)
		require.Len(t, causes, codes)
		assert.Equal(t, []string{"000000070", "000000140", "000000210", "000000280", "000000350"}, causes[0].Samples)
		assert.Less(t, rowsVisited(t, tx, "outbox_parked"), 2*dead)
		assert.Less(t, rowsVisited(t, tx, "outbox"), 10*codes)
		return nil
	}))
}

func length[T any](list []T, err error) (int, error) { return len(list), err }

// rowsVisited counts the rows of some tables that the session has lately read.
func rowsVisited(t *testing.T, tx *bounded.Tx, tables ...string) int {
	n, err := bounded.Value[int](tx, `SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_xact_user_tables
		WHERE relname = ANY(@tables::text[])`, bounded.Args{"tables": tables})
	require.NoError(t, err)
	return n
}

// Each page that is first changed after a checkpoint goes into the WAL whole.
func TestNewEventsChangeFewPagesOfTheIndexes(t *testing.T) {
	t.Parallel()
	for name, aggregate := range map[string]string{
		"numbers": `(1000000 + n)::text`,
		"UUIDv7":  `overlay(md5(n::text) PLACING '019b7' || lpad(to_hex(100 * n), 7, '0') FROM 1)::uuid::text`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			r.Inbox.Exec(`CREATE EXTENSION pageinspect`)
			storeEvents(r, 1, 2*generation, aggregate)
			since := testenv.Value[string](t, r.Inbox.URL, `SELECT pg_current_wal_insert_lsn()::text`)
			storeEvents(r, 2*generation+1, 2*generation+300, aggregate)
			for _, index := range []string{"outbox_aggregate", "outbox_correlation", "inbox_event_correlation"} {
				assert.Less(t, testenv.Value[float64](t, r.Inbox.URL, `
					SELECT avg(((page_header(get_raw_page($1, page::integer))).lsn > $2::text::pg_lsn)::integer)::float8
					FROM generate_series(0, pg_relation_size($1::text::regclass) / 8192 - 1) page`, "postern."+index, since), 0.25, index)
			}
		})
	}
}
