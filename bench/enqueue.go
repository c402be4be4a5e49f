package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func init() {
	// Postern writes through database/sql on pgx here, as Watermill does.
	ours := posternOutbox(posternOnSQL("pgx"))
	register(scenario{name: "enqueue", targets: []target{{atLeast: 0.95, against: "watermill"}},
		systems: withPeers(ours, func(o outbox) func(*run) { return enqueue(o, 1, 2*time.Second) })})
	register(scenario{name: "enqueue/100",
		systems: withPeers(ours, func(o outbox) func(*run) { return enqueue(o, 100, time.Second) })})

	// These have their order checked at commit.
	for name, edit := range map[string]func(*core.Message){
		"no-version": func(m *core.Message) { m.AggregateVersion = 0 },
		"own-key":    func(m *core.Message) { m.Key = m.AggregateID },
	} {
		register(scenario{name: "enqueue/" + name, systems: systems{
			postern:              enqueue(posternOutbox(edited(posternOnSQL("pgx"), edit)), 1, 2*time.Second),
			"postern-versioned":  enqueue(ours, 1, 2*time.Second),
			"postern-begin-func": enqueue(posternOutbox(edited(posternOnBeginFunc, edit)), 1, 2*time.Second),
		}})
	}

	for name, w := range map[string]openWriter{
		"begin-func": posternOnBeginFunc,
		"pgx":        posternOnPgx, "lib-pq": posternOnSQL("postgres"), "sqlx": posternOnSqlx, "gorm": posternOnGORM, "sql-function": posternInSQL,
	} {
		register(scenario{name: "enqueue/" + name, systems: systems{postern: enqueue(posternOutbox(w), 1, time.Second)}})
		register(scenario{name: "enqueue/" + name + "-100", systems: systems{postern: enqueue(posternOutbox(w), 100, time.Second)}})
	}
}

// edited returns a writer that changes each message first.
func edited(open openWriter, edit func(*core.Message)) openWriter {
	return func(r *run, url string) writer {
		write := open(r, url)
		return func(ctx context.Context, quote int, messages []*core.Message) error {
			for _, m := range messages {
				edit(m)
			}
			return write(ctx, quote, messages)
		}
	}
}

// enqueue has 16 writers commit transactions of perCall events for a time.
func enqueue(o outbox, perCall int, d time.Duration) func(*run) {
	return func(r *run) {
		url, write := o.open(r)
		var written atomic.Int64
		writeFor := func(d time.Duration) int {
			end := time.Now().Add(d)
			r.parallel(writerConnections, func(int) {
				for more := true; more; more = time.Now().Before(end) {
					first := int(written.Add(int64(perCall))) - perCall
					messages := make([]*core.Message, perCall)
					for i := range messages {
						messages[i] = standard.message(first + i)
					}
					r.must(write(r.ctx, standard.key(first), messages))
				}
			})
			return int(written.Load())
		}

		warm := writeFor(200 * time.Millisecond) // Connects, and prepares the statements.
		m, began := r.startMeter(), time.Now()
		total := writeFor(r.duration(d))
		m.finish(total-warm, time.Since(began))

		if stored := testenv.Value[int](r, url, "SELECT count(*) FROM "+o.table); stored != total {
			r.Fatalf("%d events were enqueued, but %d are stored", total, stored)
		}
	}
}
