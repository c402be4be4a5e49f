package core_test

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/migrations"
)

func awaitReady(t *testing.T, relay *core.Relay) {
	t.Helper()
	testenv.Eventually(t, "the relay to be ready", func() bool { return relay.Ready() == nil })
}

func awaitUnready(t *testing.T, relay *core.Relay, reason string) {
	t.Helper()
	testenv.Eventually(t, "the relay to report "+reason, func() bool {
		err := relay.Ready()
		return err != nil && strings.Contains(err.Error(), reason)
	})
}

func TestBadRelayConfigIsRefused(t *testing.T) {
	t.Parallel()
	routes := []core.Route{{Name: "main", Transport: &sink{}}}
	for want, cfg := range map[string]core.RelayConfig{
		"Routes is empty":  {},
		"has no Transport": {Routes: []core.Route{{Name: "main"}}},
		`"mail" has no`:    {Routes: []core.Route{{Name: "mail", Transport: core.Send(nil)}}},
		"MaxBufferBytes":   {Routes: routes, MaxBufferBytes: 64},
		"StopTimeout":      {Routes: routes, StopTimeout: -1},
		"Schema":           {Routes: routes, Schema: strings.Repeat("s", 64)},
	} {
		_, err := core.NewRelay("postgres://127.0.0.1/db", cfg)
		require.ErrorContains(t, err, want)
	}
	_, err := core.NewRelay("postgres://user:hunter2@127.0.0.1:port/db", core.RelayConfig{Routes: routes})
	require.ErrorContains(t, err, "database URL")
	require.NotContains(t, err.Error(), "hunter2")
}

func TestMissingSchemaNamesTheCommand(t *testing.T) {
	t.Parallel()
	relay, err := core.NewRelay(testenv.Database(t), core.RelayConfig{Routes: []core.Route{{Name: "main", Transport: &sink{}}}})
	require.NoError(t, err)
	err = relay.Run(t.Context())
	require.ErrorIs(t, err, core.ErrSchema)
	require.ErrorContains(t, err, "postern migrate")
	require.Error(t, relay.Live())
}

func TestRelayNeedsOnlyItsGrantsInAnySchema(t *testing.T) {
	t.Parallel()
	const schema = `My "odd" $$ 'schema'`
	role, s := testenv.Name("relay"), &sink{}
	testenv.Exec(t, testenv.PostgresURL(t), "CREATE ROLE "+role+" LOGIN PASSWORD 'relay'")
	t.Cleanup(func() { testenv.Exec(t, testenv.PostgresURL(t), "DROP ROLE "+role) })
	database, name := testenv.Database(t), pgx.Identifier{schema}.Sanitize()
	_, err := migrations.Up(t.Context(), database, schema)
	require.NoError(t, err)
	grants, err := migrations.Grants(schema, migrations.Relay, role)
	require.NoError(t, err)
	testenv.Exec(t, database, "REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA "+name+" FROM PUBLIC;"+grants)
	testenv.Exec(t, database, "SELECT "+name+".enqueue('main', 't', 'T', '', id => 'a' || i, partition_key => 'a') FROM generate_series(1, 2) i")

	limited, err := url.Parse(database)
	require.NoError(t, err)
	limited.User = url.UserPassword(role, "relay")
	s.refuse(core.Permanent(errRefused), "a1")
	outboxtest.StartRelay(t, limited.String(), core.RelayConfig{Routes: []core.Route{{Name: "main", Transport: s}}, Schema: schema})
	testenv.Eventually(t, "both to be parked", func() bool {
		return testenv.Value[int](t, database, "SELECT count(*) FROM "+name+".outbox_parked") == 2
	})
	testenv.Exec(t, database, `WITH op AS (INSERT INTO `+name+`.operation (action, actor, reason) VALUES ('', '', '') RETURNING id)
		INSERT INTO `+name+`.outbox_request (route, position, action, operation_id) SELECT 'main', 1, 'discard', id FROM op`)
	require.Equal(t, []string{"a2"}, s.await(t, 1))
}

func TestRelayOutlastsAnUnreachableDatabase(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	link, through := proxy.ForURL(t, r.URL)
	link.Cut()
	relay, stop := outboxtest.StartRelay(t, through, r.config())
	r.add("a1")
	awaitUnready(t, relay, "failed to connect")
	require.NoError(t, relay.Live())
	link.Restore()
	r.WaitStatus("a1", "PUBLISHED")
	awaitReady(t, relay)

	link.BlackHole()
	r.add("a2")
	awaitUnready(t, relay, "timeout")
	link.Restore()
	r.WaitStatus("a2", "PUBLISHED")

	link.BlackHole()
	stop()
	require.Error(t, relay.Ready())
}

func TestFailoverToAReplicaThatLacksTheLastCommits(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	r := rigOn(t, outboxtest.At(t, primary.URL))
	standby := primary.StartStandby()
	link, through := proxy.ForURL(t, primary.URL)
	relay, _ := outboxtest.StartRelay(t, through, r.config())
	r.add("a1")
	r.WaitStatus("a1", "PUBLISHED")
	standby.CatchUp(primary)
	standby.Stop()
	r.bulk("lost", 100, "'a'", 1)
	r.await(t, 101)
	primary.Kill()

	standby.Start()
	link.SetUpstream(testenv.Addr(t, standby.URL))
	awaitUnready(t, relay, "read-only")
	link.Cut()
	standby.Promote()
	r.Outbox = outboxtest.At(t, standby.URL)
	r.bulk("new", 200, "'a'", 1)
	link.Restore()
	require.Len(t, r.await(t, 301), 301)
}

// A pooler can keep the relay's connections open across a restore.
func TestLogThatGoesBackwardsUnderOpenConnections(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.bulk("lost", 10, "'a'", 1)
	r.WaitStatus("lost10", "PUBLISHED")
	r.exec(`DELETE FROM postern.outbox; DELETE FROM postern.outbox_checkpoint; DELETE FROM postern.outbox_gap;
		ALTER SEQUENCE postern.outbox_position RESTART;
		SELECT postern.enqueue('main', 't', 'T', '') FROM generate_series(1, 20)`)
	require.Len(t, r.await(t, 30), 30)
}

func TestBrokenSequenceStopsTheRouteAndNamesTheRepair(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec(`ALTER SEQUENCE postern.outbox_position CACHE 10`)
	relay, _ := outboxtest.StartRelay(t, r.URL, r.config())
	awaitUnready(t, relay, "CACHE 1")
	r.exec(`ALTER SEQUENCE postern.outbox_position CACHE 1`)
	r.add("a1", "a2", "a3")
	r.WaitStatus("a3", "PUBLISHED")

	r.exec(`ALTER SEQUENCE postern.outbox_position RESTART`)
	const repair = `SELECT setval('"postern".outbox_position', 3)`
	awaitUnready(t, relay, repair)
	r.exec(repair)
	r.add("a4")
	r.WaitStatus("a4", "PUBLISHED")
	awaitReady(t, relay)
}

func TestStopInTheMiddleOfAPublish(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stuck := r.route
	stuck.Transport = core.TransportFunc(func(ctx context.Context, _ []*core.Message) []error {
		<-ctx.Done()
		return []error{core.Permanent(ctx.Err())}
	})
	r.add("a1")
	stop := r.StartRelay(core.RelayConfig{Routes: []core.Route{stuck}, StopTimeout: 1})
	r.WaitStatus("a1", "PUBLISHING")
	stop()
	require.Equal(t, "(PENDING,0)", r.column("a1", "status, attempt_count"))
	require.Zero(t, r.count("outbox_route WHERE holder IS NOT NULL"))
	require.Zero(t, r.count("relay_instance"))
}

func TestCheckpointsDoNotConflictInASerializableDatabase(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec(`DO $$ BEGIN
			EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database());
		END $$;
		ALTER TABLE postern.outbox_checkpoint ADD isolation text DEFAULT current_setting('transaction_isolation');
		ALTER TABLE postern.relay_instance ADD isolation text DEFAULT current_setting('transaction_isolation')`)
	pooled := testenv.ViaPgBouncer(t, r.URL)
	outboxtest.StartRelay(t, pooled, r.config())
	r.add("a1")
	r.WaitStatus("a1", "PUBLISHED")
	require.Zero(t, r.count("outbox_checkpoint WHERE isolation <> 'read committed'"))
	require.Zero(t, r.count("relay_instance WHERE isolation <> 'read committed'"))
	require.Equal(t, "serializable", testenv.Value[string](t, pooled, "SHOW transaction_isolation"), "the pooler's other clients keep the default")
}

func TestRelayFailsNoSerializableTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec(`DO $$ BEGIN
			EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database());
		END $$;
		CREATE TABLE price AS SELECT 1 AS cents`)
	r.start()
	order := r.begin()
	_, err := order.Exec(t.Context(), "SELECT * FROM price")
	require.NoError(t, err)
	testenv.Exec(t, r.URL, "UPDATE price SET cents = 2")
	r.add("b1")
	r.WaitStatus("b1", "PUBLISHED")
	// A serializable reader that saw the new price and not this event would fail it.
	r.addIn(order, "a1")
	require.NoError(t, order.Commit(t.Context()))
	r.WaitStatus("a1", "PUBLISHED")
}
