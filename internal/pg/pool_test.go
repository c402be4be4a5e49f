package pg_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestOnlyADeadlineSendsACancelRequest(t *testing.T) {
	config, err := pg.NewConfig(testenv.Database(t))
	require.NoError(t, err)
	var dials atomic.Int32
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return dial(ctx, network, address)
	}
	pool := pg.NewPool(config, 1)
	defer pool.Close()

	for stopping, want := range map[bool]int32{true: 0, false: 1} {
		caller, stop := context.WithCancel(t.Context())
		require.Error(t, pool.Do(caller, testenv.Patience, func(ctx context.Context, conn *pgx.Conn) error {
			dials.Store(0)
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			if stopping {
				time.AfterFunc(10*time.Millisecond, stop)
			}
			_, err := conn.Exec(ctx, "SELECT pg_sleep(3)")
			if conn.IsClosed() {
				<-conn.PgConn().CleanupDone()
			}
			return err
		}))
		stop()
		require.Equal(t, want, dials.Load(), "stopping: %t", stopping)
	}
}
