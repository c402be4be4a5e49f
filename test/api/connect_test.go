package api

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/transports/debezium"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/workflow"
)

// opener starts a component, and returns a call that needs its database.
type opener[D pg.Database] func(t *testing.T, r *opstest.Rig, database D) (use func() error)

// openers lists all that opens connections. Telemetry and the dashboard use an ops.Client.
func openers[D pg.Database]() map[string]opener[D] {
	return map[string]opener[D]{
		"relay": func(t *testing.T, r *opstest.Rig, database D) func() error {
			route := testenv.Name("route")
			relay, err := core.NewRelay(database, core.RelayConfig{Routes: r.Routes(route), Logger: testenv.Logger(t)})
			require.NoError(t, err)
			testenv.Background(t, relay.Run)
			return func() error {
				id := core.NewID()
				r.Put(route, id)
				r.WaitStatus(id, "PUBLISHED")
				return relay.Ready()
			}
		},
		"migrations": func(t *testing.T, _ *opstest.Rig, database D) func() error {
			return func() error { return errorOf(migrations.Up(t.Context(), database, "")) }
		},
		"ops": func(t *testing.T, _ *opstest.Rig, database D) func() error {
			c, err := ops.New(database, ops.Config{})
			require.NoError(t, err)
			t.Cleanup(c.Close)
			return func() error { return errorOf(c.Status(t.Context())) }
		},
		"reconcile": func(t *testing.T, _ *opstest.Rig, database D) func() error {
			r, err := reconcile.New(database, reconcile.Config{})
			require.NoError(t, err)
			t.Cleanup(r.Close)
			return func() error { return errorOf(r.Once(t.Context())) }
		},
		"workflow": func(t *testing.T, _ *opstest.Rig, database D) func() error {
			var engine struct{ workflow.Engine } // It is given no command.
			w, err := workflow.NewWorker(database, workflow.WorkerConfig{Engine: engine, Logger: testenv.Logger(t)})
			require.NoError(t, err)
			t.Cleanup(w.Close)
			return func() error { return errorOf(w.Unfinished(t.Context(), 0, 1)) }
		},
		"debezium admin": func(t *testing.T, _ *opstest.Rig, database D) func() error {
			admin, err := debezium.NewAdmin(database, "")
			require.NoError(t, err)
			t.Cleanup(admin.Close)
			return func() error { return errorOf(admin.Handovers(t.Context())) }
		},
		"debezium transport": func(t *testing.T, _ *opstest.Rig, database D) func() error {
			brokers := testenv.KafkaBrokers(t)
			topic := kafkatest.NewTopic(t, brokers, 1)
			transport, err := debezium.NewTransport(database, debezium.TransportConfig{Kafka: kafka.TransportConfig{Brokers: brokers}})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, transport.Close()) })
			return func() error {
				// It asks the database about each route that is new to it.
				m := &core.Message{Event: opstest.Event("a"), Route: testenv.Name("route"), Topic: topic.Name, Position: 1}
				return errors.Join(transport.Publish(t.Context(), []*core.Message{m})...)
			}
		},
	}
}

func errorOf[T any](_ T, err error) error { return err }

// login is a role whose password changes.
type login struct {
	t             *testing.T
	server, name  string
	url, passfile string
	password      atomic.Value
}

func newLogin(t *testing.T, server string) *login {
	l := &login{t: t, server: server, name: testenv.Name("app"), passfile: filepath.Join(t.TempDir(), "pgpass")}
	testenv.Exec(t, server, "CREATE ROLE "+l.name+" LOGIN SUPERUSER")
	u, err := url.Parse(server)
	require.NoError(t, err)
	u.User = url.User(l.name)
	l.url = u.String()
	l.change()
	return l
}

// change gives the role a new password, and ends its sessions.
func (l *login) change() {
	password := testenv.Name("pw")
	testenv.Exec(l.t, l.server, "ALTER ROLE "+l.name+" PASSWORD '"+password+"'")
	l.password.Store(password)
	require.NoError(l.t, os.WriteFile(l.passfile, []byte("*:*:*:*:"+password+"\n"), 0o600))
	testenv.Exec(l.t, l.server, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = $1", l.name)
}

func TestPasswordChangesWhileAComponentRuns(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t).URL
	r := opstest.At(t, server)
	rules := "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	require.NoError(t, os.WriteFile(testenv.Value[string](t, server, "SHOW hba_file"), []byte(rules), 0o600))
	testenv.Exec(t, server, "SELECT pg_reload_conf()")

	// Without this, the rest would pass on a server that trusts everyone.
	stale := newLogin(t, server)
	fixed, err := pgx.ParseConfig(stale.url + "&passfile=" + stale.passfile)
	require.NoError(t, err)
	use := openers[*pgx.ConnConfig]()["migrations"](t, r, fixed)
	require.NoError(t, use())
	stale.change()
	testenv.Eventually(t, "the old password to be refused", func() bool { return pg.SQLState(use()) == "28P01" })

	t.Run("BeforeConnect", func(t *testing.T) {
		outliveTheirPasswords(t, r, func(l *login) *pgxpool.Config {
			config, err := pgxpool.ParseConfig(l.url)
			require.NoError(l.t, err)
			config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
				conn.Password = l.password.Load().(string)
				return nil
			}
			return config
		})
	})
	t.Run("password file", func(t *testing.T) {
		outliveTheirPasswords(t, r, func(l *login) string { return l.url + "&passfile=" + l.passfile })
	})
}

func outliveTheirPasswords[D pg.Database](t *testing.T, r *opstest.Rig, settings func(*login) D) {
	for name, open := range openers[D]() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLogin(t, r.URL)
			use := open(t, r, settings(l))
			for range 2 {
				testenv.Eventually(t, "the component to connect", func() bool { return use() == nil })
				l.change()
			}
		})
	}
}

func TestPgxConfigWorksThroughAPooler(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	config, err := pgx.ParseConfig(testenv.ViaPgBouncer(t, r.URL))
	require.NoError(t, err)
	for name, open := range openers[*pgx.ConnConfig]() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A second instance would clash with the first's prepared statements.
			for range 2 {
				require.NoError(t, open(t, r, config)())
			}
			assert.Equal(t, pgx.QueryExecModeCacheStatement, config.DefaultQueryExecMode, "the caller's config is not changed")
		})
	}
}
