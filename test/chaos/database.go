package main

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/migrations"
)

// database is the current primary, and the ways to it.
type database struct {
	t       *folders
	primary atomic.Pointer[testenv.Postgres]
	bouncer pooler
	links   []*link
}

func startDatabase(ctx context.Context, t testenv.TB) *database {
	d := &database{t: &folders{TB: t}}
	d.primary.Store(testenv.StartPostgres(d.t))
	// Standbys inherit these. No fault loses the kernel's cache, so fsync only costs time.
	for _, setting := range []string{"fsync = off", "max_wal_size = '512MB'", "wal_keep_size = '512MB'", "jit = off"} {
		testenv.Exec(t, d.url(), "ALTER SYSTEM SET "+setting)
	}
	testenv.Exec(t, d.url(), "SELECT pg_reload_conf()")
	_, err := migrations.Up(ctx, d.url(), "")
	testenv.Must(t, err)
	testenv.Exec(t, d.url(), ledgerSQL)
	testenv.Exec(t, d.url(), "INSERT INTO aggregate SELECT generate_series(0, $1::integer)", keys)
	_, url := d.link("pgbouncer")
	d.bouncer.PgBouncer = testenv.StartPgBouncer(t, url)
	return d
}

// link is the network between one client and one server.
type link struct {
	name  string
	proxy *proxy.Proxy
}

// url reaches the primary on no link.
func (d *database) url() string { return d.primary.Load().URL }

// link returns a new link that follows the primary, and its URL.
func (d *database) link(client string) (*link, string) {
	p, url := proxy.ForURL(d.t.TB, d.url())
	l := &link{name: client + " to postgres", proxy: p}
	d.links = append(d.links, l)
	return l, url
}

// do runs fn on a connection of its own to the primary.
func (d *database) do(ctx context.Context, fn func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, d.url())
	if err != nil {
		return err
	}
	defer conn.Close(context.WithoutCancel(ctx))
	return fn(conn)
}

// failOver adds a synchronous standby, calls wait, then crashes the primary and
// promotes the standby.
func (d *database) failOver(wait func()) {
	old := d.primary.Load()
	standby := old.StartSyncStandby()
	standby.CatchUp(old) // Commits from before it was synchronous did not wait for it.
	wait()
	old.Kill()
	standby.Promote()
	d.primary.Store(standby)
	for _, l := range d.links {
		l.proxy.SetUpstream(testenv.Addr(d.t, standby.URL))
	}
	d.t.removeOldest()
}

// folders lets a dead primary's folder go before the run ends, or a long run
// would fill the disk. Each server registers one cleanup.
type folders struct {
	testenv.TB
	removals []func()
}

func (f *folders) Cleanup(remove func()) {
	remove = sync.OnceFunc(remove)
	f.removals = append(f.removals, remove)
	f.TB.Cleanup(remove)
}

func (f *folders) removeOldest() {
	f.removals[0]()
	f.removals = f.removals[1:]
}
