package core_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/migrations"
)

// blocks returns how many a query reads, once its plans are made.
func (r *rig) blocks(sql string) int {
	r.t.Helper()
	conn, err := r.Pool.Acquire(r.t.Context())
	require.NoError(r.t, err)
	defer conn.Release()
	var explained []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	for range 2 {
		require.NoError(r.t, conn.QueryRow(r.t.Context(), "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) "+sql).Scan(&explained))
	}
	return explained[0].Plan.Hit + explained[0].Plan.Read
}

// holdAll parks every row of the log as HELD, as a holder that has since stopped would have.
func (r *rig) holdAll() {
	r.exec(`INSERT INTO postern.outbox_parked (position, route, partition_key, status, line)
		SELECT position, route, partition_key, 'HELD', position FROM postern.outbox;
		INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line)
		SELECT 'main', 1, 1, now(), max(position), max(position) FROM postern.outbox`)
}

func TestRouteGoesToAnInstanceThatReachesItsDestination(t *testing.T) {
	t.Parallel()
	r, cut := newRig(t), &sink{}
	cut.failWith(func(*core.Message) error { return core.Unavailable(errRefused) })
	r.StartRelay(core.RelayConfig{Name: "cut", Routes: []core.Route{{Name: "main", Transport: cut}}})
	r.awaitCount(1, "outbox_route WHERE holder LIKE 'cut-%'")
	// With two routes of its own, this one would give the third back to even things out.
	r.StartRelay(core.RelayConfig{Name: "able", Routes: []core.Route{r.route, {Name: "x", Transport: r.sink}, {Name: "y", Transport: r.sink}}})
	r.add("a1", "a2")
	r.WaitStatus("a2", "PUBLISHED")
	require.Equal(t, []string{"a1", "a2"}, r.ids())

	// Its next renewal comes several heartbeats later.
	moved := r.count("outbox_checkpoint WHERE route = 'main' AND holder LIKE 'cut-%'")
	r.awaitCount(1, `outbox_route WHERE route = 'main' AND holder LIKE 'able-%'
		AND checkpoint_at > (SELECT max(published_at) FROM postern.outbox_event) + interval '3 s'`)
	require.Equal(t, moved, r.count("outbox_checkpoint WHERE route = 'main' AND holder LIKE 'cut-%'"))
}

func TestRelayWorksWithAsFewAsOneConnection(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			role, url := testenv.Role(t, r.URL, "relay")
			grants, err := migrations.Grants("", migrations.Relay, role)
			require.NoError(t, err)
			r.exec(grants + fmt.Sprintf("; ALTER ROLE %s CONNECTION LIMIT %d", role, limit))
			r.bulk("n", 300, "i % 20", 8<<10)
			var lost atomic.Bool
			cfg := r.config()
			cfg.Retention.Outbox = time.Millisecond
			cfg.Hooks.Lease = func(_ string, change core.LeaseChange) { lost.CompareAndSwap(false, change == core.LeaseLost) }
			outboxtest.StartRelay(t, url, cfg)
			r.await(t, 300)
			r.awaitCount(1, "outbox")
			r.requireOrder(t)
			require.False(t, lost.Load())
		})
	}
}

// pollCounter counts the reads of the log that a client writes, and the cheaper looks at its sequence.
type pollCounter struct {
	net.Conn
	reads, looks *atomic.Int64
}

func (c pollCounter) Write(p []byte) (int, error) {
	c.reads.Add(int64(bytes.Count(p, []byte("outbox_page("))))
	c.looks.Add(int64(bytes.Count(p, []byte("SELECT pg_sequence_last_value("))))
	return c.Conn.Write(p)
}

// startCounted runs a relay, and counts its polls of each kind.
func (r *rig) startCounted(url string, others ...core.Route) (reads, looks *atomic.Int64) {
	conn, err := pgx.ParseConfig(url)
	require.NoError(r.t, err)
	reads, looks = new(atomic.Int64), new(atomic.Int64)
	dial := conn.DialFunc
	conn.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dial(ctx, network, address)
		return pollCounter{socket, reads, looks}, err
	}
	cfg := r.config()
	cfg.Routes, cfg.Logger = append(cfg.Routes, others...), testenv.Logger(r.t)
	relay, err := core.NewRelay(conn, cfg)
	require.NoError(r.t, err)
	testenv.Background(r.t, relay.Run)
	return reads, looks
}

// Behind a long tail a relay reads of its own accord only twice a minute, so here it is
// the look at the sequence that finds each event.
func TestQuietRelayFindsNewEventsAndLateCommitsThroughPgBouncer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	gap := r.begin("a1")
	r.add("b1")
	reads, looks := r.startCounted(testenv.ViaPgBouncer(t, r.URL))
	r.WaitStatus("b1", "PUBLISHED")
	for id, commit := range map[string]func(){
		"a1": func() { require.NoError(t, gap.Commit(t.Context())) },
		"c1": func() { r.bulk("c", 1, "'c'", 1) },
	} {
		r.exec("SELECT setval('postern.outbox_position', nextval('postern.outbox_position') + 20000)")
		read, looked := reads.Load(), looks.Load()
		testenv.Eventually(t, "many polls with no read", func() bool {
			if now := reads.Load(); now != read {
				read, looked = now, looks.Load()
			}
			return looks.Load() > looked+60
		})
		began := time.Now()
		commit()
		r.WaitStatus(id, "PUBLISHED")
		require.Less(t, time.Since(began), 15*time.Second)
	}
}

func TestLargeOpenTransactionIsNotScannedAtEachPoll(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"its commit", "another's"} {
		t.Run(next, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tx := r.begin("a1")
			_, err := tx.Exec(t.Context(), "SELECT nextval('postern.outbox_position') FROM generate_series(1, 20000)")
			require.NoError(t, err)
			reads, looks := r.startCounted(r.URL)
			testenv.Eventually(t, "five polls", func() bool { return looks.Load() >= 5 })
			// The tail grows, too.
			r.addIn(tx, "a2")
			testenv.Eventually(t, "more polls", func() bool { return looks.Load() >= 40 })
			require.LessOrEqual(t, reads.Load(), int64(3))

			if next == "another's" {
				r.add("b1")
				r.WaitStatus("b1", "PUBLISHED")
			}
			require.NoError(t, tx.Commit(t.Context()))
			r.WaitStatus("a1", "PUBLISHED")
			require.Contains(t, r.ids(), "a1")
		})
	}
}

// A savepoint has a transaction id of its own, which no snapshot lists as running.
func TestWriterInASavepointDoesNotKeepTheRelayReading(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tx := r.begin("a1")
	savepoint, err := tx.Begin(t.Context())
	require.NoError(t, err)
	r.addIn(savepoint, "a2")
	_, err = savepoint.Exec(t.Context(), "SELECT nextval('postern.outbox_position') FROM generate_series(1, 20000)")
	require.NoError(t, err)
	reads, looks := r.startCounted(r.URL)
	testenv.Eventually(t, "many polls", func() bool { return looks.Load() >= 40 })
	require.LessOrEqual(t, reads.Load(), int64(3))

	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, []string{"a1", "a2"}, r.await(t, 2))
}

// Where a poll takes longer than the pause between two, the reader never rests.
func TestRouteThatIsLoadedDuringALullIsReadOverASlowLink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	other := core.Route{Name: "other", Transport: r.sink}
	r.Enqueue([]core.Route{other}, named("a1")...)
	r.exec("SELECT setval('postern.outbox_position', 20000)")
	link, url := proxy.ForURL(t, r.URL)
	_, looks := r.startCounted(url, other)
	r.WaitStatus("a1", "PUBLISHED")
	link.Latency(25 * time.Millisecond)
	looked := looks.Load()
	testenv.Eventually(t, "a lull", func() bool { return looks.Load() >= looked+20 })

	began := time.Now()
	r.exec("SELECT postern.outbox_amend('other', 0, NULL, ARRAY(SELECT position FROM postern.outbox))")
	testenv.Eventually(t, "the reopened event", func() bool { return r.tried("a1") > 1 })
	require.Less(t, time.Since(began), 20*time.Second)
}

func TestUnrelatedPreparedTransactionKeepsNoGap(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, url := range []string{r.URL, testenv.Database(t)} {
		name := testenv.Name("tx")
		conn, err := pgx.Connect(t.Context(), url)
		require.NoError(t, err)
		_, err = conn.Exec(t.Context(), "BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION '"+name+"'")
		require.NoError(t, err)
		require.NoError(t, conn.Close(t.Context()))
		t.Cleanup(func() { testenv.Exec(t, url, "ROLLBACK PREPARED '"+name+"'") })
	}
	r.start()
	r.exec(`SELECT nextval('postern.outbox_position'), postern.enqueue('main', 't', 'Kept', '') FROM generate_series(1, 200)`)
	r.awaitCount(200, "outbox_event WHERE status = 'PUBLISHED'")
	r.awaitCount(0, "outbox_gap")
}

func TestLargeEventsOnManyRoutesStayWithinTheLimit(t *testing.T) {
	t.Parallel()
	const routes, size, limit = 20, 128 << 10, 1 << 20
	r := newRig(t)
	var (
		mu           sync.Mutex
		flying, most int
	)
	add := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		flying += n
		most = max(most, flying)
	}
	slow := core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		add(len(batch) * size)
		defer add(-len(batch) * size)
		testenv.Sleep(ctx, 200*time.Millisecond)
		return make([]error, len(batch))
	})
	cfg := core.RelayConfig{MaxBufferBytes: limit}
	for i := range routes {
		r.route = core.Route{Name: fmt.Sprint("route", i), Transport: slow}
		cfg.Routes = append(cfg.Routes, r.route)
		r.bulk("n", 1, "i", size)
	}
	r.bulk("oversize", 1, "i", 2*limit)
	stop := r.StartRelay(cfg)
	r.awaitCount(routes+1, "outbox_event WHERE status = 'PUBLISHED'")
	stop()
	require.LessOrEqual(t, most, limit)
}

func TestRouteKeepsOnlyTheCheckpointsThatDateItsEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	cfg := core.RelayConfig{Retention: core.Retention{Disabled: true}}
	// The log's first row stays, and the others' marks move through 5,000 minutes.
	for _, part := range []struct {
		route string
		rows  int
	}{{"once", 1}, {"early", 2500}, {"late", 2499}, {"idle", 0}} {
		r.route.Name = part.route
		cfg.Routes = append(cfg.Routes, r.route)
		r.bulk(part.route, part.rows, "i", 1)
		r.exec(`INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line, created_at)
			SELECT $1, i, i, '2020-01-01Z', i, 0, '2020-01-01Z'::timestamptz + i * interval '1 min' FROM generate_series(1, 5000) i`, part.route)
	}
	r.exec(`DELETE FROM postern.outbox WHERE position BETWEEN 2 AND 101`)
	r.StartRelay(cfg)
	for route, want := range map[string]int{"once": 1, "early": 2400, "late": 2499, "idle": 0} {
		r.awaitCount(want, "outbox_checkpoint WHERE n <= 5000 AND route = '"+route+"'")
	}
	require.Zero(t, r.count("outbox_event WHERE published_at IS DISTINCT FROM '2020-01-01Z'::timestamptz + position * interval '1 min'"))
}

func TestLongLineIsLoadedAndReadWithoutWalkingIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.bulk("n", 20_000, "i / 10000", 1)
	r.holdAll()
	require.Less(t, r.blocks("SELECT * FROM postern.outbox_load('main')"), 50)

	old, err := r.Pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer old.Rollback(t.Context())
	_, err = old.Exec(t.Context(), "SELECT FROM postern.outbox")
	require.NoError(t, err)
	r.exec("DELETE FROM postern.outbox_parked WHERE line < 9990")
	require.Less(t, r.blocks("SELECT * FROM postern.outbox_lines_from('main', '{0}', '{9980}', 5)"), 50)

	r.exec("UPDATE postern.outbox_parked SET status = 'SCHEDULED', line = NULL, next_attempt_at = '2020-01-01Z'")
	r.exec("DELETE FROM postern.outbox_parked WHERE position < 19990")
	require.Less(t, r.blocks("SELECT * FROM postern.outbox_due_after('main', '2020-01-01Z', 19980, '{}', 5)"), 120, "each row's event is looked up too")
	require.Greater(t, r.blocks("SELECT * FROM postern.outbox_due_after('main', '-infinity', 0, '{}', 5)"), 240, "the walk that the mark spares")
}

func TestRoutesShareCommitsAndALockedOneHoldsNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	cfg := r.config()
	for i := range 200 {
		cfg.Routes = append(cfg.Routes, core.Route{Name: fmt.Sprint("route", i), Transport: r.sink})
	}
	var lost atomic.Bool
	cfg.Hooks.Lease = func(route string, change core.LeaseChange) {
		lost.CompareAndSwap(false, change == core.LeaseLost && route != "main")
	}
	r.StartRelay(cfg)
	r.awaitCount(201, "outbox_route WHERE holder IS NOT NULL")
	operator := r.begin()
	_, err := operator.Exec(t.Context(), "SELECT postern.outbox_amend('main', 0, NULL, NULL)")
	require.NoError(t, err)
	for mark := 1; mark <= 2; mark++ {
		r.add(fmt.Sprint("a", mark))
		r.awaitCount(200, fmt.Sprint("outbox_route WHERE high_water = ", mark))
	}
	require.False(t, lost.Load())
	require.Less(t, r.count("outbox_checkpoint c WHERE (route, n) IN (SELECT DISTINCT ON (xmin::text) route, n FROM postern.outbox_checkpoint WHERE high_water = 2)"), 150)
}

func TestKeysAreLoadedInPages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.bulk("n", 13_000, "i % 12000", 1)
	r.holdAll()
	r.bulk("later", 100, "i * 113", 1)
	r.start()
	r.await(t, 13_100)
	r.requireOrder(t)
}
