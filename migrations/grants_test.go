package migrations_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

func TestLeastGrants(t *testing.T) {
	t.Parallel()
	const schema, denied = "Locked Down", "42501"
	db := testenv.Database(t)
	_, err := migrations.Up(t.Context(), db, schema)
	require.NoError(t, err)
	testenv.Exec(t, db, `REVOKE ALL ON ALL FUNCTIONS IN SCHEMA "Locked Down" FROM PUBLIC`)
	connect := func(access migrations.Access) *pgx.Conn {
		role, url := testenv.Role(t, db, `Odd "role" @schema@ $$`)
		grants, err := migrations.Grants(schema, access, role)
		require.NoError(t, err)
		testenv.Exec(t, db, grants)
		applied, err := migrations.Up(t.Context(), url, schema)
		require.NoError(t, err, "any role may find that the schema is current")
		require.Empty(t, applied)
		conn, err := pgx.Connect(t.Context(), url)
		require.NoError(t, err)
		return conn
	}
	state := func(conn *pgx.Conn, sql string) string {
		_, err := conn.Exec(t.Context(), sql)
		return pg.SQLState(err)
	}
	for _, access := range []migrations.Access{migrations.Relay, migrations.Consumer, migrations.Operator} {
		require.NoError(t, connect(access).Close(t.Context()))
	}
	writer, reader := connect("WRITER"), connect(migrations.Reader)
	defer writer.Close(t.Context())
	defer reader.Close(t.Context())

	outbox, err := core.NewWriter(core.WriterConfig{Source: "s", Schema: schema, Routes: []core.Route{{Name: "r"}}})
	require.NoError(t, err)
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
		require.NoError(t, pgx.BeginTxFunc(t.Context(), writer, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
			e := core.Event{ID: string(level), Type: "T"}
			require.NoError(t, outbox.Enqueue(t.Context(), core.Pgx(tx), e))
			require.ErrorIs(t, outbox.Enqueue(t.Context(), core.Pgx(tx), e), core.ErrDuplicate)
			return outbox.Enqueue(t.Context(), core.Pgx(tx), core.Event{Type: "T"}, core.Event{Type: "T"})
		}))
	}
	const enqueue = `SELECT "Locked Down".enqueue('r', 't', 'T', '', headers => '{"a": "b"}')`
	assert.Empty(t, state(writer, enqueue))
	assert.Equal(t, denied, state(writer, `SELECT payload FROM "Locked Down".outbox`))
	assert.Equal(t, denied, state(writer, `DELETE FROM "Locked Down".outbox`))

	testenv.Exec(t, db, `GRANT EXECUTE ON FUNCTION "Locked Down".enqueued_elsewhere TO PUBLIC`) // as the migration has it
	for conn, want := range map[*pgx.Conn]bool{writer: true, reader: false} {
		var told bool
		require.NoError(t, conn.QueryRow(t.Context(), `SELECT "Locked Down".enqueued_elsewhere('r', 'read committed', 'other')`).Scan(&told))
		assert.Equal(t, want, told, "only a writer learns of an id this way")
	}

	assert.Empty(t, state(writer, `SELECT "Locked Down".server_timeline()`), "each workflow command's record needs it")

	var pending int
	require.NoError(t, reader.QueryRow(t.Context(), `SELECT count(*) FROM "Locked Down".outbox_event WHERE status = 'PENDING'`).Scan(&pending))
	assert.Equal(t, 7, pending)
	assert.Equal(t, denied, state(reader, enqueue))
	testenv.Exec(t, db, `GRANT SELECT ON "Locked Down".outbox_event TO PUBLIC`)
	assert.Empty(t, state(writer, `SELECT status FROM "Locked Down".outbox_event`), "the view needs no other right")
	var writable []string
	require.NoError(t, reader.QueryRow(t.Context(), `SELECT array_agg(relname::text) FROM pg_class
		WHERE relnamespace = '"Locked Down"'::regnamespace AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE')`).Scan(&writable))
	assert.Empty(t, writable)
}

// PUBLIC's right hides a missing grant, until a site takes it away.
func TestEachPublicFunctionIsInSomeGrant(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	_, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	role, _ := testenv.Role(t, db, "all")
	for _, access := range []migrations.Access{migrations.Writer, migrations.Relay, migrations.Consumer, migrations.Reader, migrations.Operator} {
		grants, err := migrations.Grants("", access, role)
		require.NoError(t, err)
		testenv.Exec(t, db, grants)
	}
	assert.Empty(t, testenv.Value[[]string](t, db, `SELECT array_agg(proname::text) FROM pg_proc
		WHERE pronamespace = 'postern'::regnamespace AND prorettype <> 'trigger'::regtype AND proname <> ALL ($2)
		AND has_function_privilege('public', oid, 'EXECUTE')
		AND NOT EXISTS (SELECT FROM aclexplode(proacl) WHERE pg_get_userbyid(grantee) = $1)`,
		role, []string{"outbox_is_own", "outbox_reorder"})) // Only the order check calls these, as the owner.
}

func TestGrantsRefusesBadInput(t *testing.T) {
	t.Parallel()
	_, err := migrations.Grants("", "admin", "app")
	require.ErrorContains(t, err, "use writer, relay")
	_, err = migrations.Grants("", migrations.Writer, "")
	require.ErrorContains(t, err, "the role is empty")
	_, err = migrations.Grants("", migrations.Writer, strings.Repeat("x", 64))
	require.ErrorContains(t, err, "the limit is 63")
}

// Whoever may execute a trigger function can attach it to a temporary table of
// their own, and so choose its input.
func TestNoTriggerLendsItsOwnersRightsToEveryone(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	_, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	assert.Empty(t, testenv.Value[[]string](t, db, `SELECT array_agg(proname::text) FROM pg_proc
		WHERE pronamespace = 'postern'::regnamespace AND prosecdef AND (
			prorettype = 'trigger'::regtype AND has_function_privilege('public', oid, 'EXECUTE')
			OR ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE)`))
}
