package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunRole(testenv.Roles{"relay": relayIntoTable, "idle": idleRelay})
	os.Exit(m.Run())
}

const receivedSQL = `CREATE TABLE postern.received (n bigserial, id text, key text, version bigint, relay text)`

// relayIntoTable is a relay process whose destination is a table.
func relayIntoTable(ctx context.Context, args []string) error {
	url, name := args[0], args[1]
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	table := core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		outcomes := make([]error, len(batch))
		for i, m := range batch {
			if _, err := pool.Exec(ctx, `INSERT INTO postern.received (id, key, version, relay) VALUES ($1, $2, $3, $4)`,
				m.ID, m.Key, m.AggregateVersion, name); err != nil {
				outcomes[i] = core.Unavailable(err)
			}
		}
		return outcomes
	})
	relay, err := core.NewRelay(url, core.RelayConfig{Name: name, Routes: []core.Route{{Name: "main", Transport: table}}})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

func TestInstancesShareRoutesAndHandThemOver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var routes []core.Route
	for i := range 6 {
		routes = append(routes, core.Route{Name: fmt.Sprint("route", i), Transport: r.sink})
	}
	var takenOver atomic.Int32
	start := func(name string) func() {
		return r.StartRelay(core.RelayConfig{Routes: routes, Name: name, Hooks: core.RelayHooks{Lease: func(_ string, change core.LeaseChange) {
			if change == core.LeaseTakenOver {
				takenOver.Add(1)
			}
		}}})
	}
	stop := start("first")
	r.awaitCount(6, "outbox_route WHERE holder LIKE 'first-%'")
	start("second")
	start("third")
	r.awaitCount(3, "relay_instance i WHERE (SELECT count(*) FROM postern.outbox_route WHERE holder = i.id) = 2")
	stop()
	r.awaitCount(2, "relay_instance i WHERE (SELECT count(*) FROM postern.outbox_route WHERE holder = i.id) = 3")
	r.Enqueue(routes, named("a1")...)
	r.WaitStatus("a1", "PUBLISHED")
	require.Len(t, r.messages(), 6)
	require.Zero(t, takenOver.Load(), "no lease had to expire")
}

func TestFrozenHolderSendsNothingNewAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec(receivedSQL)
	frozen := testenv.StartChild(t, "relay", r.URL, "frozen")
	r.add("a1")
	r.WaitStatus("a1", "PUBLISHED")
	frozen.Freeze()
	r.refuse(core.Permanent(errRefused), "a2")
	r.add("a2", "a3")
	r.start()
	r.WaitStatus("a3", "HELD")

	frozen.Thaw()
	r.awaitCount(1, "relay_instance WHERE id LIKE 'frozen-%' AND seen_at > now() - interval '3s'")
	frozen.Terminate()
	require.Zero(t, frozen.Wait())
	require.Equal(t, 1, r.count("received"))
	require.Equal(t, "DEAD", r.Status("a2"))
	require.Equal(t, 1, r.count("outbox_route WHERE holder NOT LIKE 'frozen-%'"))
}

func TestContendedWritersAndKilledRelays(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec(receivedSQL + `; CREATE TABLE postern.account AS SELECT i AS id, 0::bigint AS version FROM generate_series(0, 49) i`)
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{r.route}})
	require.NoError(t, err)
	write := func(round uint64) *errgroup.Group {
		var writers errgroup.Group
		for seed := range uint64(16) {
			writers.Go(func() error { return changeAccounts(t.Context(), r.URL, writer, rand.New(rand.NewPCG(seed, round))) })
		}
		return &writers
	}

	relay := testenv.StartChild(t, "relay", r.URL, "r0")
	for round := range uint64(2) {
		writers := write(round)
		testenv.Eventually(t, "deliveries", func() bool { return r.count("received WHERE relay = $1", fmt.Sprint("r", round)) > 200 })
		relay.Kill()
		relay = testenv.StartChild(t, "relay", r.URL, fmt.Sprint("r", round+1))
		require.NoError(t, writers.Wait())
	}
	require.NoError(t, write(2).Wait())
	r.awaitCount(0, "outbox_event WHERE status <> 'PUBLISHED'")

	require.Zero(t, r.count("outbox o FULL JOIN postern.received r ON r.id = o.id WHERE r.id IS NULL OR o.id IS NULL"), "lost or invented")
	require.Zero(t, r.count(`account a WHERE ARRAY(SELECT generate_series(1, a.version)) <> ARRAY(
		SELECT version FROM postern.received WHERE key = a.id::text GROUP BY version ORDER BY min(n))`), "out of order")
	require.Zero(t, r.count("outbox_checkpoint WHERE lease_until > created_at + interval '9s'"), "a lease must allow a takeover within 10 s")
}

// changeAccounts makes 60 changes, and rolls a tenth of them back.
func changeAccounts(ctx context.Context, url string, writer *core.Writer, random *rand.Rand) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for range 60 {
		tx, err := conn.Begin(ctx)
		if err != nil {
			return err
		}
		id := random.IntN(50)
		e := core.Event{Type: "Changed", AggregateID: fmt.Sprint(id)}
		if err := tx.QueryRow(ctx, `UPDATE postern.account SET version = version + 1 WHERE id = $1 RETURNING version`, id).Scan(&e.AggregateVersion); err != nil {
			return err
		}
		if err := writer.Enqueue(ctx, core.Pgx(tx), e); err != nil {
			return err
		}
		end := tx.Commit
		if random.IntN(10) == 0 {
			end = tx.Rollback
		}
		if err := end(ctx); err != nil {
			return err
		}
	}
	return nil
}
