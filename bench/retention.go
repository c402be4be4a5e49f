package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const (
	opsEnqueue     = "postern-enqueue"
	opsNoRetention = "postern-no-retention"
)

func init() {
	register(scenario{name: "retention", targets: []target{{atLeast: 5, against: opsEnqueue}},
		systems: systems{postern: opsDelete, opsEnqueue: enqueue(posternOutbox(posternOnPgx), 1, 2*time.Second)}})
	register(scenario{name: "retention/writers", targets: []target{{atLeast: 0.85, against: opsNoRetention}},
		systems: systems{postern: opsWriters(true), opsNoRetention: opsWriters(false)}})
}

// opsExpire fills a log with events that have just been published.
func opsExpire(r *run, url string, events int) {
	r.seedPostern(url, standard.of(events))
	r.exec(url, fmt.Sprintf(`INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line)
		VALUES ('%s', 1, 1, now(), %d, 0)`, benchRoute, events))
}

func opsDelete(r *run) {
	events, url := r.size(100_000)+1, r.database()
	opsExpire(r, url, events)
	c := opsClient(r, url)
	r.timed(events-1, func() {
		deleted, err := c.Retain(r.ctx, ops.Cleanup{Outbox: time.Microsecond})
		r.must(err)
		if deleted.Outbox != int64(events-1) {
			r.Fatalf("%d of %d events were deleted", deleted.Outbox, events-1)
		}
	})
}

// opsWriters measures 16 writers, while retention works through a backlog or not.
func opsWriters(retain bool) func(*run) {
	return func(r *run) {
		old := r.size(100_000)
		url, write := posternOutbox(posternOnPgx).open(r)
		opsExpire(r, url, old)
		var written atomic.Int64
		writeFor := func(d time.Duration) int {
			end := time.Now().Add(d)
			r.parallel(writerConnections, func(int) {
				for more := true; more; more = time.Now().Before(end) {
					i := old + int(written.Add(1))
					r.must(write(r.ctx, standard.key(i), []*core.Message{standard.message(i)}))
				}
			})
			return int(written.Load())
		}
		warm := writeFor(200 * time.Millisecond)
		if c := opsClient(r, url); retain {
			defer r.background(func(ctx context.Context) error {
				_, err := c.Retain(ctx, ops.Cleanup{Outbox: time.Microsecond})
				return err
			})()
		}
		began := time.Now()
		total := writeFor(r.duration(3 * time.Second))
		seconds := time.Since(began).Seconds()
		r.report(float64(total-warm)/seconds, "events/s")
		if retain {
			r.measure("deleted", float64(old+total-testenv.Value[int](r, url, "SELECT count(*) FROM postern.outbox"))/seconds, "events/s")
		}
	}
}
