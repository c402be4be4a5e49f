package debezium_test

import (
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/connecttest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/ledgertest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/transports/kafka"
)

// These take turns on one worker, which the last of them kills.
func TestOnKafkaConnect(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "fsync = off")
	connect := testenv.StartConnect(t, testenv.KafkaBrokers(t), "offset.flush.interval.ms=300")
	t.Cleanup(func() {
		if log := connect.Log(); t.Failed() {
			t.Log(log[max(len(log)-10_000, 0):])
		}
	})
	t.Run("records are the relay's", func(t *testing.T) { recordsAreTheRelays(t, server, connect) })
	t.Run("a slot made anew confirms nothing", func(t *testing.T) { newSlotConfirmsNothing(t, server, connect) })
	t.Run("cut over and back under load", func(t *testing.T) { cutOverAndBack(t, server, connect) })
}

// The schema's name is awkward, and the connector's role has the documented rights.
func recordsAreTheRelays(t *testing.T, server *testenv.Postgres, connect *testenv.Connect) {
	const schema = "Out-box, é"
	f, role, quoted := newFixture(t, server), testenv.Name("connector"), pgx.Identifier{schema}.Sanitize()
	_, err := migrations.Up(t.Context(), f.URL, schema)
	require.NoError(t, err)
	testenv.Exec(t, f.URL, `CREATE ROLE `+role+` LOGIN REPLICATION; GRANT USAGE ON SCHEMA `+quoted+` TO `+role+`;
		GRANT SELECT ON `+quoted+`.outbox TO `+role+`; GRANT INSERT, DELETE ON `+quoted+`.outbox_cdc_heartbeat TO `+role)
	f.connect(f.URL, schema)
	f.StartRelay(core.RelayConfig{Routes: f.routes, Schema: schema})
	published := func(n int) {
		testenv.Eventually(t, "events to be published", func() bool {
			return testenv.Value[int](t, f.URL, `SELECT count(*) FROM `+quoted+`.outbox_event WHERE status = 'PUBLISHED'`) == n
		})
	}

	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	events := []core.Event{
		{
			Type: "Geprüft", Version: 2, Tenant: "acme", AggregateType: "QUOTE", AggregateID: `q "1" żółć`, AggregateVersion: 1 << 40,
			Payload: everyByte, ContentType: "application/octet-stream", CorrelationID: "007", CausationID: "true",
			TraceParent: "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01", TraceState: "a=1",
			OccurredAt: time.Date(2001, 2, 3, 4, 5, 6, 7000, time.UTC),
		},
		{Type: "Empty"},
		{Type: "Largest", Key: "large", Payload: slices.Repeat(everyByte[:250], 3960)},
	}
	for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
		events = append(events, core.Event{Type: "Keyed", Key: key, Payload: []byte("{ \"b\":1.0,\r\n \"a\":\"é\" }")})
	}
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Schema: schema, Routes: append(f.routes, core.Route{Name: "other", Topic: f.topic.Name})})
	require.NoError(t, err)
	enqueue := func(events ...core.Event) {
		require.NoError(t, pgx.BeginFunc(t.Context(), f.Pool, func(tx pgx.Tx) error { return writer.Enqueue(t.Context(), core.Pgx(tx), events...) }))
	}
	enqueue(core.Event{ID: "before", Type: "Before"})
	_, err = f.admin.Start(f.patient(), change)
	require.NoError(t, err)
	name := f.startConnector(connect, map[string]string{"database.user": role})
	defer connecttest.Delete(t, connect, name)
	testenv.Eventually(t, "the connector", func() bool { return f.handover().Health == "ok" })

	enqueue(events...)
	published(1 + len(events))
	testenv.Exec(t, f.URL, `WITH op AS (INSERT INTO `+quoted+`.operation (action, actor, reason) VALUES ('replay', 'test', 'test') RETURNING id)
		INSERT INTO `+quoted+`.outbox_request (route, position, action, operation_id)
		SELECT route, position, 'replay', op.id FROM `+quoted+`.outbox o, op WHERE route = $1 AND o.id <> 'before'`, routeName)

	// Only Debezium sets the header "id".
	var ours, theirs map[string]*kgo.Record
	testenv.Eventually(t, "the replays", func() bool {
		ours, theirs = map[string]*kgo.Record{}, map[string]*kgo.Record{}
		for _, r := range f.topic.Records() {
			if headers := kafkatest.Headers(r); headers["id"] == "" {
				ours[headers["ce_id"]] = r
			} else {
				require.NotContains(t, theirs, headers["id"], "the other route's copy must stay out")
				theirs[headers["id"]] = r
			}
		}
		return len(ours) == 1+len(events)
	})
	require.Len(t, theirs, len(events))
	for id, got := range theirs {
		want := ours[id]
		require.Equal(t, want.Key, got.Key)
		require.Equal(t, want.Value, got.Value)
		if want.Key != nil {
			require.Equal(t, want.Partition, got.Partition)
		}
		require.Equal(t, meaning(t, want), meaning(t, got))
		due, err := time.Parse(time.RFC3339Nano, kafkatest.Headers(got)["ce_duetime"])
		require.NoError(t, err)
		require.WithinDuration(t, time.Now(), due, 10*time.Minute, "a backdated event must not look old")
	}
}

// meaning returns a record's headers, less what Debezium may word otherwise.
func meaning(t *testing.T, r *kgo.Record) map[string]string {
	headers := kafkatest.Headers(r)
	maps.DeleteFunc(headers, func(name, value string) bool { return name == "id" || value == "" })
	at, err := time.Parse(time.RFC3339Nano, headers["ce_time"])
	require.NoError(t, err)
	headers["ce_time"] = at.String()
	delete(headers, "ce_duetime") // The relay sends it only where it matters.
	return headers
}

func newSlotConfirmsNothing(t *testing.T, server *testenv.Postgres, connect *testenv.Connect) {
	f := newFixture(t, server)
	f.handOver()
	stopRelay := f.relay()
	name := f.startConnector(connect, nil)
	defer connecttest.Delete(t, connect, name)
	f.WaitStatus(f.enqueue("a"), "PUBLISHED")

	// The slot goes while no relay is there to see it.
	stopRelay()
	connecttest.Order(t, connect, http.MethodPut, name+"/stop")
	testenv.Eventually(t, "the slot to be free", func() bool { return f.handover().Health == "inactive" })
	missed := f.enqueue("a")
	testenv.Exec(t, f.URL, `SELECT pg_drop_replication_slot($1)`, name)
	connecttest.Order(t, connect, http.MethodPut, name+"/resume")
	awaitLog(t, connect, "ERROR: postern: the slot of this connector is gone")
	require.Equal(t, "lost", f.handover().Health)

	testenv.Exec(t, f.URL, `SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, name)
	connecttest.Order(t, connect, http.MethodPost, name+"/restart?includeTasks=true")
	awaitLog(t, connect, "no longer available on the server")
	f.relay()
	f.awaitUnread()
	require.NotEqual(t, "PUBLISHED", f.Status(missed))

	require.NoError(t, f.admin.Stop(f.patient(), change))
	f.WaitStatus(missed, "PUBLISHED")
	require.Contains(t, kafkatest.IDs(f.topic.Records()), missed)
}

func cutOverAndBack(t *testing.T, server *testenv.Postgres, connect *testenv.Connect) {
	f := newFixture(t, server)
	ledger := ledgertest.New(t, f.Outbox)
	source, err := kafka.NewSource(kafka.SourceConfig{Brokers: f.topic.Brokers, Group: f.topic.Name, Topics: []string{f.topic.Name}, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	ledger.Consume(source)
	awaitDeleted := f.relayWithRetention()
	stopWriters := ledger.Write(f.routes, 16)
	ledger.AwaitMore(100)

	_, err = f.admin.Start(f.patient(), change)
	require.NoError(t, err)
	handedOver := ledger.Committed()
	name := f.startConnector(connect, nil)
	ledger.AwaitMore(100)
	f.awaitConfirmed()
	awaitDeleted(handedOver + 1)

	connect.Kill()
	f.awaitUnread()
	connect.Start()
	ledger.AwaitMore(100)
	f.awaitConfirmed()

	relayed := slices.DeleteFunc(f.topic.Records(), func(r *kgo.Record) bool { return kafkatest.Headers(r)["id"] != "" })
	require.Less(t, len(relayed), (handedOver+ledger.Committed())/2, "the relay must leave the route to the connector")

	// Both send until the connector is deleted.
	stopped := make(chan error, 1)
	go func() { stopped <- f.admin.Stop(t.Context(), change) }()
	ledger.AwaitMore(100)
	connecttest.Delete(t, connect, name)
	testenv.Eventually(t, "the route to be taken back", func() bool { return len(stopped) > 0 })
	require.NoError(t, <-stopped)
	ledger.AwaitMore(100)

	stopWriters()
	ledger.RequireExact()
}
