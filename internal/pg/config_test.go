package pg_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestConfigThatPgxDidNotParseIsRefused(t *testing.T) {
	t.Parallel()
	for _, config := range []*pgx.ConnConfig{nil, {}} {
		_, err := pg.NewConfig(config)
		require.ErrorContains(t, err, "ParseConfig")
	}
	for _, config := range []*pgxpool.Config{nil, {}} {
		_, err := pg.NewConfig(config)
		require.ErrorContains(t, err, "ParseConfig")
	}
}

func TestHooksOfAPoolsConfig(t *testing.T) {
	t.Parallel()
	url := testenv.Database(t)
	for name, test := range map[string]struct {
		set  func(*pgxpool.Config)
		want string
	}{
		"AfterConnect runs": {func(c *pgxpool.Config) {
			c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
				_, err := conn.Exec(ctx, "SET application_name = 'hooked'")
				return err
			}
		}, "hooked"},
		"AfterConnect fails": {func(c *pgxpool.Config) {
			c.AfterConnect = func(context.Context, *pgx.Conn) error { return errors.New("no role") }
		}, "AfterConnect: no role"},
		"BeforeConnect has a deadline": {func(c *pgxpool.Config) {
			c.ConnConfig.ConnectTimeout = time.Millisecond
			c.BeforeConnect = func(ctx context.Context, _ *pgx.ConnConfig) error {
				<-ctx.Done()
				return ctx.Err()
			}
		}, "BeforeConnect: context deadline exceeded"},
		"one that would be ignored is refused": {func(c *pgxpool.Config) {
			c.AfterRelease = func(*pgx.Conn) bool { return true }
		}, "pgxpool.Config.AfterRelease belongs to your own pool"},
	} {
		t.Run(name, func(t *testing.T) {
			settings, err := pgxpool.ParseConfig(url)
			require.NoError(t, err)
			test.set(settings)
			config, err := pg.NewConfig(settings)
			if err != nil {
				require.ErrorContains(t, err, test.want)
				return
			}
			check := func(conn *pgx.Conn, err error) {
				if err != nil {
					require.EqualError(t, err, test.want)
					return
				}
				defer conn.Close(t.Context())
				require.Equal(t, test.want, conn.PgConn().ParameterStatus("application_name"))
			}
			check(config.Connect(t.Context()))

			pool, err := config.PgxPool(1)
			require.NoError(t, err)
			defer pool.Close()
			if lent, err := pool.Acquire(t.Context()); err != nil {
				check(nil, err)
			} else {
				check(lent.Hijack(), nil)
			}
		})
	}
}
