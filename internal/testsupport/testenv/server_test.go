package testenv_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunRole(testenv.Roles{
		"idle": func(ctx context.Context, args []string) error {
			fmt.Println("started")
			<-ctx.Done()
			return errors.New(args[0])
		},
		"owner": func(ctx context.Context, _ []string) error {
			return testenv.Run(ctx, func(ctx context.Context, t testenv.TB) error {
				fmt.Println(testenv.StartRedis(t).Addr)
				<-ctx.Done()
				return nil
			})
		},
	})
	os.Exit(m.Run())
}

func accepts(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func firstLine(t *testing.T, child *testenv.Child) string {
	testenv.Eventually(t, "the child's first line", func() bool { return strings.Contains(child.Output(), "\n") })
	return strings.TrimSpace(child.Output())
}

func TestDatabaseIsDroppedThoughInUse(t *testing.T) {
	t.Parallel()
	var name string
	t.Run("user", func(t *testing.T) {
		name = testenv.Value[string](t, testenv.ViaPgBouncer(t, testenv.Database(t)), "SELECT current_database()")
	})
	require.False(t, testenv.Value[bool](t, testenv.PostgresURL(t), "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", name))
}

func TestPostgresRecoversAndFailsOver(t *testing.T) {
	t.Parallel()
	const count = "SELECT count(*) FROM t"
	primary := testenv.StartPostgres(t)
	bouncer := testenv.StartPgBouncer(t, primary.URL)
	testenv.Exec(t, bouncer.URL, "CREATE TABLE t AS SELECT 1 AS n")
	bouncer.Stop()
	primary.Kill()
	primary.Start()
	bouncer.Start()
	require.Contains(t, primary.Log(), "automatic recovery in progress")
	require.Equal(t, 1, testenv.Value[int](t, bouncer.URL, count))

	lagging, synchronous := primary.StartStandby(), primary.StartSyncStandby()
	lagging.CatchUp(primary)
	lagging.Stop()
	testenv.Exec(t, primary.URL, "INSERT INTO t VALUES (2)")
	primary.Kill()
	lagging.Start()
	for standby, want := range map[*testenv.Postgres]int{lagging: 1, synchronous: 2} {
		standby.Promote()
		require.Equal(t, want, testenv.Value[int](t, standby.URL, count))
		testenv.Exec(t, standby.URL, "INSERT INTO t VALUES (3)")
	}
}

func TestGermanMessages(t *testing.T) {
	t.Parallel()
	conn, err := pgx.Connect(t.Context(), testenv.StartPostgres(t, testenv.GermanMessages).URL)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "SELECT 1/0")
	require.ErrorContains(t, err, "Division durch Null")
}

func TestRedisServesTLSAndKeepsItsPort(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	redis.Kill()
	require.False(t, accepts(redis.Addr))
	redis.Start()
	require.True(t, accepts(redis.Addr))
	conn, err := tls.Dial("tcp", testenv.Addr(t, redis.TLSURL), redis.TLS)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}

func TestServerEndsWithItsKilledOwner(t *testing.T) {
	t.Parallel()
	owner := testenv.StartChild(t, "owner")
	addr := firstLine(t, owner)
	require.True(t, accepts(addr))
	owner.Kill()
	testenv.Eventually(t, "the server to end", func() bool { return !accepts(addr) })
}

func TestFrozenChildStopsOnceThawed(t *testing.T) {
	t.Parallel()
	child := testenv.StartChild(t, "idle", "stopped")
	require.Equal(t, "started", firstLine(t, child))
	child.Freeze()
	testenv.Eventually(t, "the child to freeze", func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", child.PID()))
		require.NoError(t, err)
		return strings.Contains(string(status), "T (stopped)")
	})
	child.Terminate()
	child.Thaw()
	require.Equal(t, 1, child.Wait())
	require.Equal(t, "started\nstopped\n", child.Output())
}

func TestRunReportsTheServersComplaintAndCleansUp(t *testing.T) {
	t.Parallel()
	cleaned := false
	err := testenv.Run(t.Context(), func(_ context.Context, t testenv.TB) error {
		t.Cleanup(func() { cleaned = true })
		testenv.StartRedis(t, "no-such-setting yes")
		return nil
	})
	require.ErrorContains(t, err, "Bad directive")
	require.True(t, cleaned)
}
