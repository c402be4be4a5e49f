package core_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// writerDriver is one way to open a transaction.
type writerDriver struct {
	name, params string
	// pooled is true if the driver keeps no statement beyond a transaction.
	pooled bool
	begin  func(t *testing.T, url string) (tx core.Tx, commit func() error)
}

func beginPgx(t *testing.T, url string) (core.Tx, func() error) {
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	require.NoError(t, err)
	return core.Pgx(tx), func() error { return tx.Commit(t.Context()) }
}

func beginSQL(driver string, viaSqlx bool) func(*testing.T, string) (core.Tx, func() error) {
	return func(t *testing.T, url string) (core.Tx, func() error) {
		db, err := sqlx.Open(driver, url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		tx, err := db.BeginTxx(t.Context(), nil)
		require.NoError(t, err)
		if viaSqlx {
			return tx, tx.Commit
		}
		return tx.Tx, tx.Commit
	}
}

func writerDrivers() []writerDriver {
	drivers := []writerDriver{
		{"pq", "", true, beginSQL("postgres", false)},
		{"pq-binary", "&binary_parameters=yes", true, beginSQL("postgres", false)},
		{"sqlx", "", true, beginSQL("postgres", true)},
	}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		params, pooled := "&default_query_exec_mode="+mode, mode != "cache_statement"
		drivers = append(drivers,
			writerDriver{"pgx-" + mode, params, pooled, beginPgx},
			writerDriver{"stdlib-" + mode, params, pooled, beginSQL("pgx", false)})
	}
	return drivers
}

func (d writerDriver) open(t *testing.T, url string) (core.Tx, func() error) {
	if !strings.Contains(url, "?") {
		url += "?application_name=test"
	}
	return d.begin(t, url+d.params)
}

var writerDatabase = outboxtest.Database

func writerFor(t *testing.T, schema string, routes ...core.Route) *core.Writer {
	w, err := core.NewWriter(core.WriterConfig{Source: "test", Schema: schema, Routes: routes})
	require.NoError(t, err)
	return w
}

// writtenEvents reads a route's rows back, in order.
func writtenEvents(t *testing.T, url, schema, route string) []core.Event {
	list := testenv.Value[string](t, url, `SELECT coalesce(json_agg(json_build_object(
		'ID', id, 'Source', source, 'Type', event_type, 'Version', event_version, 'Tenant', tenant_id,
		'AggregateType', aggregate_type, 'AggregateID', aggregate_id, 'AggregateVersion', aggregate_version,
		'Key', partition_key, 'Payload', encode(payload, 'base64'), 'ContentType', content_type, 'Headers', headers::json,
		'CorrelationID', correlation_id, 'CausationID', causation_id, 'TraceParent', traceparent, 'TraceState', tracestate,
		'OccurredAt', to_char(occurred_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
		'AvailableAt', to_char(available_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
		) ORDER BY position), '[]')::text FROM `+pgx.Identifier{schema}.Sanitize()+`.outbox WHERE route = $1`, route)
	var events []core.Event
	require.NoError(t, json.Unmarshal([]byte(list), &events))
	return events
}

func writtenIDs(t *testing.T, url, route string) []string {
	var ids []string
	for _, e := range writtenEvents(t, url, "postern", route) {
		ids = append(ids, e.ID)
	}
	return ids
}

// awkwardEvent has every field set, to values that quoting could damage.
func awkwardEvent(id string) core.Event {
	const odd = "'\"\\ $1 ? %s <\u2028> \x01\r\n é😀"
	payload := make([]byte, 256)
	for i := range payload {
		payload[i] = byte(i)
	}
	return core.Event{
		ID: id + odd, Source: "s#" + strings.ReplaceAll(odd, "%", "%25"), Type: "t" + odd, Version: 1<<31 - 1, Tenant: "n" + odd, AggregateType: "a" + odd,
		AggregateID: id + "i" + odd, AggregateVersion: 1<<63 - 1, Key: "k" + odd, Payload: payload, ContentType: `c/d; e="'\\ $1 ? %s é😀"`,
		Headers: map[string]string{"h" + odd: odd, "empty": ""}, CorrelationID: "r" + odd, CausationID: "u" + odd,
		TraceParent: "p" + odd, TraceState: "e" + odd,
		OccurredAt:  time.Date(1, 2, 3, 4, 5, 6, 7000, time.UTC),
		AvailableAt: time.Date(9999, 12, 31, 23, 59, 59, 999999000, time.UTC),
	}
}

func TestWriterStoresTheSameOnEveryDriver(t *testing.T) {
	t.Parallel()
	const schema = `It's "odd" $1 $$ ?`
	direct := writerDatabase(t, schema)
	for _, d := range writerDrivers() {
		urls := map[string]string{"direct": direct}
		if d.pooled {
			urls["pgbouncer"] = testenv.ViaPgBouncer(t, direct)
		}
		for via, url := range urls {
			t.Run(d.name+"/"+via, func(t *testing.T) {
				route := t.Name()
				w := writerFor(t, schema, core.Route{Name: route})
				at := time.Date(2030, 1, 2, 3, 4, 5, 999999999, time.FixedZone("", -3*3600-1800))
				bare := func(id string) core.Event { return core.Event{ID: id, Type: "T", OccurredAt: at} }
				filled := func(id string) core.Event {
					return core.Event{
						ID: id, Source: "test", Type: "T", Version: 1, ContentType: "application/json", Payload: []byte{},
						OccurredAt: time.Date(2030, 1, 2, 6, 34, 5, 999999000, time.UTC),
					}
				}

				tx, commit := d.open(t, url)
				require.NoError(t, w.Enqueue(t.Context(), tx, awkwardEvent("1")))
				require.NoError(t, w.Enqueue(t.Context(), tx, bare("2")))
				require.ErrorIs(t, w.Enqueue(t.Context(), tx, bare("2")), core.ErrDuplicate)
				require.ErrorIs(t, w.Enqueue(t.Context(), tx, bare("refused"), bare("2")), core.ErrDuplicate)
				require.NoError(t, w.Enqueue(t.Context(), tx, awkwardEvent("3"), bare("4"), awkwardEvent("5")))
				require.NoError(t, w.Enqueue(t.Context(), tx, bare("6"), bare("7")))
				assert.Empty(t, writtenEvents(t, direct, schema, route), "before the commit")
				require.NoError(t, commit())

				tx, _ = d.open(t, url)
				require.NoError(t, w.Enqueue(t.Context(), tx, bare("rolled back")))
				require.ErrorIs(t, writerFor(t, "absent", core.Route{Name: route}).Enqueue(t.Context(), tx, bare("8")), core.ErrSchema)
				require.NoError(t, tx.Rollback())

				assert.Equal(t, []core.Event{
					awkwardEvent("1"), filled("2"), awkwardEvent("3"), filled("4"), awkwardEvent("5"), filled("6"), filled("7"),
				}, writtenEvents(t, direct, schema, route))
			})
		}
	}
}

func TestWriterSurvivesADuplicateNewerThanItsSnapshot(t *testing.T) {
	t.Parallel()
	url := writerDatabase(t, "")
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		w := writerFor(t, "", core.Route{Name: level})
		tx, commit := beginPgx(t, url)
		_, err := tx.ExecContext(t.Context(), "SET TRANSACTION ISOLATION LEVEL "+level+"; SELECT 1")
		require.NoError(t, err)

		rival, commitRival := beginPgx(t, url)
		first := core.Event{ID: "first", Type: "T", AggregateID: "a", AggregateVersion: 1}
		require.NoError(t, w.Enqueue(t.Context(), rival, first))
		refused := make(chan error)
		go func() { refused <- w.Enqueue(t.Context(), tx, core.Event{ID: "first", Type: "T"}) }()
		testenv.Eventually(t, "the duplicate to wait for its rival", func() bool {
			return testenv.Value[bool](t, url,
				"SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')")
		})
		require.NoError(t, commitRival())
		require.ErrorIs(t, <-refused, core.ErrDuplicate, level)

		first.ID = "same version"
		require.ErrorIs(t, w.Enqueue(t.Context(), tx, first), core.ErrDuplicate, level)
		require.ErrorIs(t, w.Enqueue(t.Context(), tx, core.Event{Type: "T"}, first), core.ErrDuplicate, level)
		require.NoError(t, w.Enqueue(t.Context(), tx, core.Event{ID: "second", Type: "T"}), level)
		require.NoError(t, commit(), level)
		assert.Equal(t, []string{"first", "second"}, writtenIDs(t, url, level))
	}
}

func TestWriterNeedsNoEnglishMessages(t *testing.T) {
	t.Parallel()
	url := testenv.StartPostgres(t, testenv.GermanMessages).URL
	w, e := writerFor(t, "", core.Route{Name: "r"}), core.Event{ID: "1", Type: "T"}
	for _, begin := range []func(*testing.T, string) (core.Tx, func() error){beginPgx, beginSQL("postgres", false)} {
		tx, _ := begin(t, url)
		err := w.Enqueue(t.Context(), tx, e)
		require.ErrorIs(t, err, core.ErrSchema)
		require.ErrorContains(t, err, "existiert nicht")
		require.ErrorContains(t, err, "run: postern migrate")
		require.NoError(t, tx.Rollback())
	}
	_, err := migrations.Up(t.Context(), url, "")
	require.NoError(t, err)
	tx, commit := beginPgx(t, url)
	require.NoError(t, w.Enqueue(t.Context(), tx, e))
	require.ErrorIs(t, w.Enqueue(t.Context(), tx, e), core.ErrDuplicate)
	require.ErrorIs(t, w.Enqueue(t.Context(), tx, core.Event{Type: "T"}, e), core.ErrDuplicate)
	require.NoError(t, commit())
	assert.Equal(t, []string{"1"}, writtenIDs(t, url, "r"))
}

func TestWriterFakeRefusesWhatPostgresRefuses(t *testing.T) {
	t.Parallel()
	url := writerDatabase(t, "")
	w := writerFor(t, "", core.Route{Name: "all"}, core.Route{Name: "some", Match: core.Type("A")})
	tx, commit := beginPgx(t, url)
	var fake coretest.Tx
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	refusals := 0
	for call := range 300 {
		events := make([]core.Event, 1+random.IntN(3))
		for i := range events {
			events[i] = core.Event{
				ID: fmt.Sprint(random.IntN(1000)), Source: pick("x", "y"), Type: pick("A", "B"), Tenant: pick("", "t"),
				AggregateType: pick("", "Q"), AggregateID: pick("1", "2"), AggregateVersion: random.Int64N(8),
			}
		}
		err, fakeErr := w.Enqueue(t.Context(), tx, events...), w.Enqueue(t.Context(), &fake, events...)
		if err == nil {
			require.NoError(t, fakeErr, "call %d", call)
			continue
		}
		refusals++
		require.ErrorIs(t, err, core.ErrDuplicate)
		require.ErrorIs(t, fakeErr, core.ErrDuplicate, "call %d", call)
	}
	require.NoError(t, commit())
	assert.Greater(t, refusals, 50)
	recorded := map[string][]string{}
	for _, m := range fake.Messages() {
		recorded[m.Route] = append(recorded[m.Route], m.ID)
	}
	assert.Equal(t, map[string][]string{"all": writtenIDs(t, url, "all"), "some": writtenIDs(t, url, "some")}, recorded)
}

// countingTx has only the methods that core.Tx asks for.
type countingTx struct {
	core.Tx
	statements int
}

func (c *countingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	c.statements++
	return c.Tx.ExecContext(ctx, query, args...)
}

func TestWriterSendsOneStatementPerCall(t *testing.T) {
	t.Parallel()
	url := writerDatabase(t, "")
	inner, commit := beginPgx(t, url)
	tx := &countingTx{Tx: inner}
	// More values than a statement may have parameters.
	events, ids := make([]core.Event, 4000), make([]string, 4000)
	for i := range events {
		ids[i] = fmt.Sprint(i)
		events[i] = core.Event{ID: ids[i], Type: "T", Payload: []byte(ids[i])}
	}
	require.NoError(t, writerFor(t, "", core.Route{Name: "a"}, core.Route{Name: "b"}).Enqueue(t.Context(), tx, events...))
	require.NoError(t, commit())
	assert.Equal(t, 1, tx.statements)
	assert.Equal(t, ids, writtenIDs(t, url, "b"))
	assert.Equal(t, 8000, testenv.Value[int](t, url, "SELECT count(*) FROM postern.outbox WHERE convert_from(payload, 'UTF8') = id"))
}

func TestWriterTellsARoutesRefusalFromADuplicate(t *testing.T) {
	t.Parallel()
	url := writerDatabase(t, "")
	testenv.Exec(t, url, `INSERT INTO postern.outbox_cdc VALUES ('limited', 'slot', 'active', 1000000)`)
	w := writerFor(t, "", core.Route{Name: "all"}, core.Route{Name: "limited", Match: core.Type("Limited")})
	full, commit := beginPgx(t, url)
	headers := map[string]string{"a": "b"}
	for id, tx := range map[string]core.Tx{"full": full, "exec only": &countingTx{Tx: full}} {
		e := core.Event{ID: id, Type: "T", Headers: headers}
		err := w.Enqueue(t.Context(), tx, e, core.Event{Type: "Limited", Headers: headers})
		require.ErrorIs(t, err, core.ErrInvalid, id)
		require.ErrorContains(t, err, "Headers", id)
		require.NoError(t, w.Enqueue(t.Context(), tx, e), id)
		require.ErrorIs(t, w.Enqueue(t.Context(), tx, e), core.ErrDuplicate, id)
	}
	require.NoError(t, commit())
	assert.ElementsMatch(t, []string{"full", "exec only"}, writtenIDs(t, url, "all"))
}

func TestWriterTakesNoPool(t *testing.T) {
	t.Parallel()
	for _, pool := range []any{&sql.DB{}, &sql.Conn{}, &sqlx.DB{}} {
		assert.NotImplements(t, (*core.Tx)(nil), pool)
	}
	w := writerFor(t, "", core.Route{Name: "r"})
	require.ErrorContains(t, w.Enqueue(t.Context(), core.Pgx(nil), core.Event{Type: "T"}), "the transaction is nil")
}
