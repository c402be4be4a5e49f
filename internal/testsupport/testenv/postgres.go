package testenv

// Postgres is a private PostgreSQL server.
type Postgres struct {
	*Server
	// URL is a superuser's URL for the database "postgres", which starts empty.
	URL string
}

// StartPostgres starts a private server. Settings are lines of postgresql.conf,
// such as "max_connections = 20".
func StartPostgres(t TB, settings ...string) *Postgres {
	t.Helper()
	s := startServer(t, "postgres", append([]string{"shared_buffers = 128MB"}, settings...))
	return &Postgres{Server: s, URL: s.address}
}

// StartStandby starts an asynchronous streaming standby of p. To make it lack
// the primary's last commits: Stop it, commit, Kill the primary, then Start and
// Promote it.
func (p *Postgres) StartStandby() *Postgres {
	p.t.Helper()
	standby, _ := p.startStandby()
	return standby
}

// StartSyncStandby starts a streaming standby of p, for which p's commits wait
// from then on.
func (p *Postgres) StartSyncStandby() *Postgres {
	p.t.Helper()
	standby, name := p.startStandby()
	Exec(p.t, p.URL, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'")
	Exec(p.t, p.URL, "SELECT pg_reload_conf()")
	p.awaitStandby(name, "sync")
	return standby
}

func (p *Postgres) startStandby() (standby *Postgres, name string) {
	p.t.Helper()
	name = Name("standby")
	s := startServer(p.t, "postgres-standby", []string{"cluster_name = '" + name + "'"}, databaseVariable+"="+p.URL)
	p.awaitStandby(name, "async")
	return &Postgres{Server: s, URL: s.address}, name
}

func (p *Postgres) awaitStandby(name, syncState string) {
	p.t.Helper()
	Eventually(p.t, "the standby to stream", func() bool {
		return Value[bool](p.t, p.URL, `SELECT EXISTS (SELECT FROM pg_stat_replication
			WHERE application_name = $1 AND state = 'streaming' AND sync_state = $2)`, name, syncState)
	})
}

// CatchUp waits until the standby p has replayed all that primary has flushed.
func (p *Postgres) CatchUp(primary *Postgres) {
	p.t.Helper()
	lsn := Value[string](p.t, primary.URL, "SELECT pg_current_wal_flush_lsn()::text")
	Eventually(p.t, "the standby to catch up", func() bool {
		return Value[bool](p.t, p.URL, "SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", lsn)
	})
}

// Promote makes the standby p a primary, and returns when it accepts writes.
func (p *Postgres) Promote() {
	p.t.Helper()
	if !Value[bool](p.t, p.URL, "SELECT pg_promote()") {
		p.t.Fatalf("testenv: the standby was not promoted:\n%s", p.Log())
	}
}

// GermanMessages is a setting for [StartPostgres] that has the server word its
// errors in German, provided that it was built with translations.
const GermanMessages = "lc_messages = 'de_DE.UTF-8'"

// PgBouncer is a private PgBouncer in transaction mode.
type PgBouncer struct {
	*Server
	// URL reaches, through PgBouncer, the database that it was started for.
	URL string
}

// StartPgBouncer starts a private PgBouncer in front of databaseURL's server.
// Settings are lines of the [pgbouncer] section, such as "default_pool_size = 2".
func StartPgBouncer(t TB, databaseURL string, settings ...string) *PgBouncer {
	t.Helper()
	s := startServer(t, "pgbouncer", settings, databaseVariable+"="+databaseURL)
	return &PgBouncer{Server: s, URL: WithAddr(t, databaseURL, Addr(t, s.address))}
}
