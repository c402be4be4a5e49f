package core_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// executeCounter counts the statements that a client writes, apart from those that read no table.
type executeCounter struct {
	net.Conn
	count *atomic.Int64
}

func (w executeCounter) Write(p []byte) (int, error) {
	execute, _ := (&pgproto3.Execute{}).Encode(nil)
	w.count.Add(int64(bytes.Count(p, execute) - bytes.Count(p, []byte("SELECT pg_sequence_last_value("))))
	return w.Conn.Write(p)
}

func TestIdleInstancesMakeFewStatements(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.begin("a1") // an old gap
	r.add("b1")
	// Other processes, because this one's enqueues would wake the relays.
	var instances []*testenv.Child
	for range 3 {
		instances = append(instances, testenv.StartChild(t, "idle", r.URL))
	}
	r.awaitCount(3, "relay_instance i WHERE (SELECT count(*) FROM postern.outbox_route WHERE holder = i.id) >= 6")
	r.awaitCount(20, "outbox_route WHERE high_water = 2")
	for _, instance := range instances {
		instance.Terminate()
	}
	total := 0.0
	for _, instance := range instances {
		require.Zero(t, instance.Wait())
		var rate float64
		_, err := fmt.Sscan(instance.Output(), &rate)
		require.NoError(t, err, instance.Output())
		require.Positive(t, rate)
		total += rate
	}
	t.Logf("%.1f statements a second", total)
	require.LessOrEqual(t, total, 25.0)
}

// idleRelay serves 20 routes. Once told to stop, it goes on for two lease renewals,
// and prints its statements a second during them. Idleness has no end to wait for.
func idleRelay(told context.Context, args []string) error {
	conn, err := pgx.ParseConfig(args[0])
	if err != nil {
		return err
	}
	var count atomic.Int64
	dial := conn.DialFunc
	conn.TLSConfig, conn.Fallbacks = nil, nil
	conn.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dial(ctx, network, address)
		return executeCounter{socket, &count}, err
	}
	routes := []core.Route{{Name: "main", Transport: &sink{}}}
	for i := range 19 {
		routes = append(routes, core.Route{Name: fmt.Sprint("quiet", i), Transport: &sink{}})
	}
	relay, err := core.NewRelayWithConn(conn, core.RelayConfig{Routes: routes, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(told))
	go func() {
		defer stop()
		<-told.Done()
		const span = 8 * time.Second
		time.Sleep(span / 4) // The last event is still being recorded.
		began, before := time.Now(), count.Load()
		time.Sleep(span)
		fmt.Println(float64(count.Load()-before) / time.Since(began).Seconds())
		time.Sleep(span / 4) // A handover would disturb the others' counts.
	}()
	return relay.Run(ctx)
}

func TestCheckpointCostStaysLevelBehindAnOldSnapshot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.add("a1")
	old, err := r.Pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer old.Rollback(t.Context())
	_, err = old.Exec(t.Context(), "SELECT FROM postern.outbox")
	require.NoError(t, err)
	// All but the last are thinned away, and nothing can remove their remains.
	r.exec(`INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line)
		SELECT 'main', i, i, '2020-01-01Z', 0, 0 FROM generate_series(1, 100000) i;
		DELETE FROM postern.outbox_checkpoint WHERE n < 100000`)

	conn, err := r.Pool.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	var explained []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	for n := 100_000; n < 100_010; n++ { // The first calls also read the catalogue.
		require.NoError(t, conn.QueryRow(t.Context(), fmt.Sprintf(`EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)
			SELECT * FROM postern.outbox_append('main', %d, %[1]d, %[1]d + 1, 'test', '8s', 0, 0, '{}', '', 0, NULL,
				'{}', '{}', '{}', NULL, '{}', '{}', false, '{}', NULL)`, n)).Scan(&explained))
	}
	blocks := explained[0].Plan.Hit + explained[0].Plan.Read
	require.Positive(t, blocks)
	require.Less(t, blocks, 50, "the dead checkpoints fill over 1,000 blocks")
}
