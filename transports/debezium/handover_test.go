package debezium_test

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/transports/debezium"
	"github.com/postern/postern/transports/kafka"
)

// These need no connector.
func TestHandover(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "fsync = off")
	for name, test := range map[string]func(*testing.T, *testenv.Postgres){
		"waits for parked events":                     startWaitsForParkedEvents,
		"refuses what Debezium cannot do":             enqueueRefusesWhatDebeziumCannotDo,
		"publishes nothing unconfirmed":               onlyReplaysLeaveWithoutAConnector,
		"falls back to the relay on a lost slot":      relayDeliversAfterALostSlot,
		"works through PgBouncer with the least role": leastRoleThroughPgBouncer,
		"explains bad requests":                       badRequestsAreExplained,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

func startWaitsForParkedEvents(t *testing.T, server *testenv.Postgres) {
	f := newFixture(t, server, "max.message.bytes", "5000")
	var large []byte
	for len(large) < 20_000 {
		large = append(large, rand.Text()...)
	}
	ids := f.Enqueue(f.routes,
		core.Event{Type: "Dead", Key: "a", Payload: large}, core.Event{Type: "Held", Key: "a"},
		core.Event{Type: "Delayed", Key: "b", AvailableAt: time.Now().Add(time.Hour)})
	f.relay()
	f.WaitStatus(ids[1], "HELD")

	ctx, interrupt := context.WithCancel(f.patient())
	watched := change
	watched.Waiting = func(what string) {
		if strings.HasPrefix(what, "parked") {
			interrupt()
		}
	}
	_, err := f.admin.Start(ctx, watched)
	require.ErrorContains(t, err, "gave up waiting for parked events (2)")
	_, err = f.admin.Connector(t.Context(), routeName, nil)
	require.ErrorContains(t, err, "no connector may start")

	f.Request("discard", ids[0])
	h, err := f.admin.Start(f.patient(), change)
	require.NoError(t, err)
	require.Equal(t, debezium.Active, h.State)
	require.Equal(t, ids[1:2], kafkatest.IDs(f.topic.Records()))

	// The delayed event is not in the slot, so the relay sends it.
	f.Request("retry", ids[2])
	f.WaitStatus(ids[2], "PUBLISHED")
	require.Contains(t, kafkatest.IDs(f.topic.Records()), ids[2])
}

func enqueueRefusesWhatDebeziumCannotDo(t *testing.T, server *testenv.Postgres) {
	f := newFixture(t, server)
	f.handOver()
	ctx, other := t.Context(), []core.Route{{Name: "other"}}
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: f.routes})
	require.NoError(t, err)
	events := map[string]core.Event{
		"cannot send Headers":         {Type: "Refused", Headers: map[string]string{"region": "eu"}},
		"cannot wait for AvailableAt": {Type: "Refused", AvailableAt: time.Now().Add(time.Hour)},
		"cannot heed ExpiresAt":       {Type: "Refused", ExpiresAt: time.Now().Add(time.Hour)},
		"cannot send a tombstone":     {Type: "Refused", Key: "k", ContentType: core.Tombstone},
		"limit for a Payload":         {Type: "Refused", Payload: make([]byte, 990_001)},
	}
	require.NoError(t, pgx.BeginFunc(ctx, f.Pool, func(tx pgx.Tx) error {
		for want, e := range events {
			for _, call := range [][]core.Event{{e}, {{Type: "Refused"}, e}} {
				err := writer.Enqueue(ctx, core.Pgx(tx), call...)
				assert.ErrorIs(t, err, core.ErrInvalid)
				assert.ErrorContains(t, err, want)
			}
		}
		return writer.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Taken", Payload: make([]byte, 990_000)})
	}))
	require.Zero(t, testenv.Value[int](t, f.URL, `SELECT count(*) FROM postern.outbox WHERE event_type = 'Refused'`))
	f.Enqueue(other, events["cannot send Headers"])

	for want, sql := range map[string]string{
		"cannot send a tombstone":      `SELECT postern.enqueue($1, 't', 'Refused', '', partition_key => 'k', content_type => '` + core.Tombstone + `')`,
		"cannot send headers":          `SELECT postern.enqueue($1, 't', 'Refused', '', headers => '{"a": "b"}')`,
		"cannot wait for available_at": `SELECT postern.enqueue($1, 't', 'Refused', '', available_at => now())`,
		"cannot heed expires_at":       `SELECT postern.enqueue($1, 't', 'Refused', '', expires_at => now())`,
		"at most 990000 bytes":         `SELECT postern.enqueue($1, 't', 'Refused', repeat('x', 990001)::bytea)`,
		"moved to it":                  `UPDATE postern.outbox SET route = $1 WHERE route = 'other'`,
	} {
		_, err := f.Pool.Exec(ctx, sql, routeName)
		assert.ErrorContains(t, err, want)
	}

	require.NoError(t, f.admin.Stop(f.patient(), change))
	for _, e := range events {
		f.Enqueue(f.routes, e)
	}
	require.Zero(t, testenv.Value[int](t, f.URL, `SELECT (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM postern.outbox_cdc)
		+ (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())`))
	require.Equal(t, []string{"debezium start", "debezium stop"}, testenv.Value[[]string](t, f.URL, `SELECT array_agg(action ORDER BY id) FROM postern.operation`))
}

func onlyReplaysLeaveWithoutAConnector(t *testing.T, server *testenv.Postgres) {
	f := newFixture(t, server)
	first, _ := f.handOver()
	f.relay()
	f.Request("replay", first)
	testenv.Eventually(t, "the replay", func() bool { return f.topic.Len() == 2 })

	waiting := f.enqueue("a")
	f.awaitUnread()
	require.NotEqual(t, "PUBLISHED", f.Status(waiting))
	require.Equal(t, []string{first, first}, kafkatest.IDs(f.topic.Records()))
	require.Equal(t, "inactive", f.handover().Health)

	require.NoError(t, f.admin.Stop(f.patient(), change))
	f.WaitStatus(waiting, "PUBLISHED")
	require.Contains(t, kafkatest.IDs(f.topic.Records()), waiting)
}

func relayDeliversAfterALostSlot(t *testing.T, server *testenv.Postgres) {
	f := newFixture(t, server)
	_, h := f.handOver()
	f.relay()
	unconfirmed := f.enqueue("a")
	f.awaitUnread()

	testenv.Exec(t, f.URL, `SELECT pg_drop_replication_slot($1)`, h.Slot)
	f.WaitStatus(unconfirmed, "PUBLISHED")
	require.Contains(t, kafkatest.IDs(f.topic.Records()), unconfirmed)

	// A slot of the same name changes nothing.
	testenv.Exec(t, f.URL, `SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, h.Slot)
	require.Equal(t, "lost", f.handover().Health)
	_, err := f.admin.Start(f.patient(), change)
	require.ErrorContains(t, err, "stop that one first")

	require.NoError(t, f.admin.Stop(f.patient(), change))
	again, err := f.admin.Start(f.patient(), change)
	require.NoError(t, err)
	require.NotEqual(t, h.Slot, again.Slot)
}

func leastRoleThroughPgBouncer(t *testing.T, server *testenv.Postgres) {
	f := newFixture(t, server)
	role := testenv.Name("relay")
	grants, err := migrations.Grants("", migrations.Relay, role)
	require.NoError(t, err)
	testenv.Exec(t, f.URL, "CREATE ROLE "+role+" LOGIN; "+grants)
	asRelay, err := url.Parse(f.URL)
	require.NoError(t, err)
	asRelay.User = url.User(role)

	f.connect(testenv.StartPgBouncer(t, f.URL).URL, "")
	pooled := f.admin
	_, h := f.handOver()
	f.connect(asRelay.String(), "")
	outboxtest.StartRelay(t, asRelay.String(), core.RelayConfig{Routes: f.routes})
	id := f.enqueue("a")
	f.awaitUnread()
	testenv.Exec(t, f.URL, `SELECT pg_drop_replication_slot($1)`, h.Slot)
	f.WaitStatus(id, "PUBLISHED")
	require.NoError(t, pooled.Stop(f.patient(), change))
}

func badRequestsAreExplained(t *testing.T, server *testenv.Postgres) {
	f := newFixture(t, server)
	for want, c := range map[string]debezium.Change{
		"no such route":     change,
		"needs a reason":    {Route: routeName, Actor: "test"},
		"it must be from 9": {Route: routeName, Actor: "test", Reason: "test", MaxPayload: 5},
	} {
		_, err := f.admin.Start(f.patient(), c)
		assert.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, f.admin.Stop(f.patient(), change), "not handed to Debezium")

	testenv.Exec(t, f.URL, `WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('pause', 'dba', 'why') RETURNING id)
		INSERT INTO postern.outbox_pause SELECT $1, id FROM op`, routeName)
	_, err := f.admin.Start(f.patient(), change)
	require.ErrorContains(t, err, "resume it first")
	testenv.Exec(t, f.URL, `DELETE FROM postern.outbox_pause`)

	f.handOver()
	limited := change
	limited.MaxPayload = 990_000
	_, err = f.admin.Start(f.patient(), limited)
	require.NoError(t, err)
	limited.MaxPayload++
	_, err = f.admin.Start(f.patient(), limited)
	require.ErrorContains(t, err, "began with a payload limit of 990000")
	require.ErrorContains(t, f.admin.Stop(f.patient(), limited), "MaxPayload is set, but it belongs to Start")
	for _, name := range []string{"snapshot.mode", "slot.name", "errors.tolerance", "transforms", "column.exclude.list", "producer.override.acks"} {
		_, err := f.admin.Connector(t.Context(), routeName, map[string]string{name: "x"})
		assert.ErrorContains(t, err, name)
	}
	withPassword, err := url.Parse(f.URL)
	require.NoError(t, err)
	withPassword.User = url.UserPassword("postgres", "secret")
	f.connect(withPassword.String(), "")
	connector, err := f.admin.Connector(t.Context(), routeName, map[string]string{"database.hostname": "primary"})
	require.NoError(t, err)
	require.Equal(t, "primary", connector.Config["database.hostname"])
	for _, value := range connector.Config {
		require.NotContains(t, value, "secret")
	}

	_, err = debezium.NewTransport(f.URL, debezium.TransportConfig{Kafka: kafka.TransportConfig{Brokers: f.topic.Brokers, SaramaPartitioning: true}})
	require.ErrorContains(t, err, "SaramaPartitioning")
	f.connect(f.URL, "absent")
	_, err = f.admin.Handovers(t.Context())
	require.ErrorIs(t, err, core.ErrSchema)
}

func TestStartWaitsForAnOpenTransactionAndItsEvent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartPostgres(t, "fsync = off"))
	f.relay()
	f.WaitStatus(f.enqueue("a"), "PUBLISHED")
	open, err := f.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer open.Rollback(t.Context())
	var late string
	require.NoError(t, open.QueryRow(t.Context(), `SELECT postern.enqueue($1, $2, 'Late', '', headers => '{"a": "b"}')`, routeName, f.topic.Name).Scan(&late))

	watched := change
	watched.Waiting = func(what string) {
		if strings.HasSuffix(what, "the outbox table") {
			f.enqueue("b") // Writers are not locked out meanwhile.
			require.NoError(t, open.Commit(t.Context()))
		}
	}
	_, err = f.admin.Start(f.patient(), watched)
	require.NoError(t, err)
	require.Contains(t, kafkatest.IDs(f.topic.Records()), late)
}
