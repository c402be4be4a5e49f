package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

// fault is one way to break one thing.
type fault struct {
	// kind groups faults in the summary, and target suffers one fault at a time.
	kind, target, detail string
	// inject breaks the target, calls hold, and mends it. It reports whether the
	// fault came about.
	inject func(ctx context.Context, hold func()) bool
}

// draw picks a fault that is to last for d. Restarts of servers are rare, since
// they take much of a small machine.
func (w *world) draw(random *rand.Rand, d time.Duration) fault {
	switch n := random.IntN(100); {
	case n < 42:
		return w.processFault(random)
	case n < 50:
		p := pick(random, w.processes[writerRole])
		return fault{"long transaction", p.settings.Name, "", func(ctx context.Context, _ func()) bool {
			return p.ask(ctx, fmt.Sprintf("/trap/%s/%v", beforeCommit, 2*d), nil)
		}}
	case n < 80:
		return linkFault(random, pick(random, w.links))
	case n < 88:
		name := pick(random, slices.Sorted(maps.Keys(w.brokers)))
		return w.brokerFault(random, name, w.brokers[name])
	default:
		return w.databaseFault(random)
	}
}

// processFault never ends a role's first process, so that a leak has time to show.
func (w *world) processFault(random *rand.Rand) fault {
	role := pick(random, []string{writerRole, relayRole, relayRole, consumerRole, consumerRole})
	action, among := pick(random, []string{"kill", "kill", "freeze", "freeze", "stop"}), w.processes[role]
	if action != "freeze" {
		among = among[1:]
	}
	p, point := pick(random, among), ""
	if action != "stop" && random.IntN(3) > 0 {
		point = pick(random, pointsOf[role])
	}
	return fault{action + " " + role, p.settings.Name, point, func(ctx context.Context, hold func()) bool {
		p.requireAlive()
		// A process that does not reach the point gets the fault where it is. The
		// request must not be given up, or its trap could spring after the thaw.
		trapped := point != "" && p.ask(context.WithoutCancel(ctx), "/trap/"+point+"/"+action, nil)
		switch action {
		case "freeze":
			if trapped {
				p.awaitFrozen()
			}
			p.child.Freeze()
			hold()
			p.child.Thaw()
			return true
		case "stop":
			p.stop()
		default:
			p.kill()
		}
		hold()
		p.start()
		return true
	}}
}

func linkFault(random *rand.Rand, l *link) fault {
	latency := time.Duration(10+random.IntN(500)) * time.Millisecond
	ways := map[string]func(*proxy.Proxy){
		"cut link":       (*proxy.Proxy).Cut,
		"silent link":    (*proxy.Proxy).BlackHole,
		"half-open link": (*proxy.Proxy).DropReplies,
		"slow link":      func(p *proxy.Proxy) { p.Latency(latency) },
	}
	kind := pick(random, slices.Sorted(maps.Keys(ways)))
	return fault{kind, l.name, "", around(func() { ways[kind](l.proxy) }, l.proxy.Restore)}
}

func (w *world) brokerFault(random *rand.Rand, name string, s *testenv.Server) fault {
	switch random.IntN(5) {
	case 0:
		return fault{"kill " + name, name, "", around(s.Kill, s.Start)}
	case 1:
		return fault{"stop " + name, name, "", around(s.Stop, s.Start)}
	default:
		signal := func(sig syscall.Signal) func() { return func() { testenv.Must(w.t, syscall.Kill(s.PID(), sig)) } }
		return fault{"freeze " + name, name, "", around(signal(syscall.SIGSTOP), signal(syscall.SIGCONT))}
	}
}

func (w *world) databaseFault(random *rand.Rand) fault {
	db := w.database
	switch n := random.IntN(12); {
	case n < 2:
		return fault{"crash postgres", "postgres", "", around(func() { db.primary.Load().Kill() }, func() { db.primary.Load().Start() })}
	case n < 4:
		return fault{"promote standby", "postgres", "", func(_ context.Context, hold func()) bool {
			db.failOver(hold)
			return true
		}}
	case n < 6:
		return fault{"kill pgbouncer", "pgbouncer", "", around(db.bouncer.kill, db.bouncer.allow)}
	case n < 8:
		// Ending a wait for the standby would reveal a commit that it may lack, so
		// this takes turns with a promotion.
		return fault{"end connections", "postgres", "", w.inTransaction(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`)}
	default:
		table := pick(random, []string{
			"postern.outbox", "postern.outbox_checkpoint", "postern.outbox_gap", "postern.outbox_parked",
			"postern.inbox_event", "postern.inbox_parked", "effect",
		})
		return fault{"lock table", table, "", w.inTransaction("SET LOCAL lock_timeout = '3s'; LOCK " + table)}
	}
}

// inTransaction makes a fault of SQL, whose transaction stays open.
func (w *world) inTransaction(sql string) func(context.Context, func()) bool {
	return func(ctx context.Context, hold func()) bool {
		return w.database.do(ctx, func(conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "BEGIN; SELECT pg_current_xact_id(); "+sql)
			if err == nil {
				hold()
			}
			return err
		}) == nil
	}
}

func around(harm, mend func()) func(context.Context, func()) bool {
	return func(_ context.Context, hold func()) bool {
		harm()
		hold()
		mend()
		return true
	}
}

func pick[T any](random *rand.Rand, among []T) T { return among[random.IntN(len(among))] }
