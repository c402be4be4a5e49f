package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

const (
	loneEvents = 100
	// A relay is as idle as it gets after quietSpell.
	quietSpell = 300 * time.Millisecond
)

// lone is a way of running relays that have nothing to do.
type lone struct {
	instances, routes int
	// reach returns the URL that the relays use, if that is not the database's.
	reach func(r *run, url string) string
	// late commits each event into a gap.
	late bool
}

func init() {
	targets := []target{{atMost: 25, absolute: true}, {measure: "idle", atMost: 1, absolute: true}}
	for name, l := range map[string]lone{
		"":                {instances: 1, routes: 20},
		"/3-instances":    {instances: 3, routes: 100},
		"/one-connection": {instances: 1, routes: 20, reach: withOneConnection},
		"/late":           {instances: 1, routes: 20, late: true},
	} {
		register(scenario{name: "latency/lone" + name, targets: targets, systems: systems{postern: l.run}})
	}
	pooled := lone{instances: 1, routes: 20, reach: func(r *run, url string) string { return testenv.ViaPgBouncer(r, url) }}
	register(scenario{name: "latency/lone/pgbouncer", servers: []string{"pgbouncer"}, targets: targets, systems: systems{postern: pooled.run}})
}

func withOneConnection(r *run, url string) string {
	role, limited := testenv.Role(r, url, "relay")
	grants, err := migrations.Grants("", migrations.Relay, role)
	r.must(err)
	r.exec(url, grants, fmt.Sprintf("ALTER ROLE %s CONNECTION LIMIT 1", role))
	return limited
}

// run measures what idle relays cost the database, and then how long events wait that
// come one at a time. They are enqueued from SQL, so nothing in this process announces them.
func (l lone) run(r *run) {
	url, s := r.database(), r.stopwatchFor(r.size(loneEvents))
	routes, relayURL := quietRoutes(l.routes), url
	for i := range routes {
		routes[i].Transport = s
	}
	if l.reach != nil {
		relayURL = l.reach(r, url)
	}
	for range l.instances {
		r.startPostern(relayURL, core.RelayConfig{Routes: routes})
	}
	// A route that was taken in a slow start stays where it is for a minute.
	r.until("the relays to share the routes", func() bool {
		return testenv.Sleep(r.ctx, 200*time.Millisecond) && testenv.Value[bool](r, url, `SELECT coalesce(sum(n) = $1 AND count(*) = $2 AND max(n) - min(n) <= 1, false)
			FROM (SELECT count(*) AS n FROM postern.outbox_route WHERE holder IS NOT NULL GROUP BY holder) held`, l.routes, l.instances)
	})
	testenv.Sleep(r.ctx, time.Second)
	idle, measured := r.backendLoad(url, r.duration(8*time.Second))

	pool := r.pool(url, 2)
	for i := range s.commits {
		const enqueue = "SELECT postern.enqueue($1, $2, 'Lone', '', id => $3)"
		route := routes[i%len(routes)].Name
		pause := func() { testenv.Sleep(r.ctx, quietSpell+rand.N(50*time.Millisecond)) }
		if !l.late {
			pause()
		}
		r.must(pgx.BeginFunc(r.ctx, pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(r.ctx, enqueue, route, benchTopic, standard.message(i).ID)
			if l.late && err == nil {
				_, err = pool.Exec(r.ctx, enqueue, route, benchTopic, fmt.Sprint("overtaking-", i))
				pause()
			}
			return err
		}))
		s.commits[i] = time.Now()
	}
	s.report(0)
	if measured {
		r.measure("idle", 100*idle/float64(l.instances), "% of a core")
	}
}

// backendLoad waits, and returns the cores that a database's backends used meanwhile. It
// reports false if the server is on another machine.
func (r *run) backendLoad(url string, wait time.Duration) (cores float64, measured bool) {
	if once(r, "postmaster", findPostmaster) == 0 {
		return 0, false
	}
	conn := r.connect(url)
	defer conn.Close(r.ctx)
	// Spare connections come and go, so each one's last figure is kept.
	used := map[int]uint64{}
	total := func() (nanoseconds uint64) {
		var pids []int
		r.must(conn.QueryRow(r.ctx, `SELECT array_agg(pid) FROM pg_stat_activity
			WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()`).Scan(&pids))
		for _, pid := range pids {
			if p, err := procfs.NewProc(pid); err == nil {
				if stat, err := p.Schedstat(); err == nil {
					used[pid] = stat.RunningNanoseconds
				}
			}
		}
		for _, n := range used {
			nanoseconds += n
		}
		return nanoseconds
	}
	before, began := total(), time.Now()
	after := before
	for time.Since(began) < wait && testenv.Sleep(r.ctx, min(wait, time.Second)) {
		after = total()
	}
	return float64(after-before) / float64(time.Since(began)), true
}
