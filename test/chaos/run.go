package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// stallAfter is how long a mended system may make no progress before what it
// has not delivered counts as lost.
const stallAfter = 90 * time.Second

// run does one run. It may return a verdict beside an error.
func run(ctx context.Context, t testenv.TB, o options, out *log.Logger) (*verdict, error) {
	w := newWorld(ctx, t, o, out)
	out.Printf("seed %d, %v at %g events/s, on PostgreSQL %s", o.seed, o.duration, o.rate,
		testenv.Value[string](t, w.database.url(), "SHOW server_version"))

	var background sync.WaitGroup
	defer background.Wait()
	operating, stopOperating := context.WithCancel(ctx)
	defer stopOperating()
	breaking, stopBreaking := context.WithTimeout(ctx, o.duration)
	defer stopBreaking()

	samples := make(chan series, 1)
	background.Go(func() { samples <- w.sample(breaking) })
	background.Go(func() { w.database.bouncer.supervise(operating, t) })
	operator := w.newOperator()
	background.Go(func() { operator.run(operating, breaking) })
	background.Go(func() { operator.holdBack(operating, breaking) })
	faults := w.injectFaults(breaking)

	for _, p := range w.processes[writerRole] {
		p.stop()
	}
	stalled := w.settle(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	stopOperating()
	for _, p := range slices.Concat(w.processes[relayRole], w.processes[consumerRole]) {
		p.requireAlive()
	}
	result := w.check(ctx)
	result.faults = faults
	return result, errors.Join(stalled, (<-samples).report(out, o.duration >= judgeFrom))
}

// settle waits until nothing is left to do. It asks the product, but only to
// learn when to look: the verdict does not rest on the answer.
func (w *world) settle(ctx context.Context) error {
	began := time.Now()
	var last [3]int64
	for moved := began; time.Since(moved) < stallAfter && testenv.Sleep(ctx, time.Second); {
		var left [3]int64
		err := w.database.do(ctx, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, `SELECT
				(SELECT count(*) FROM postern.outbox_event WHERE status <> 'PUBLISHED') + (SELECT count(*) FROM postern.outbox_request),
				(SELECT count(*) FROM postern.inbox_parked),
				(SELECT coalesce(sum(bit_count((routes & $1::integer)::bit(8))), 0) FROM ledger)
					- (SELECT count(*) FROM (SELECT DISTINCT route, fingerprint FROM effect) e)`,
				int(consumedRoutes)).Scan(&left[0], &left[1], &left[2])
		})
		switch {
		case err != nil:
			return err
		case left[0] == 0 && left[1] == 0 && left[2] <= 0:
			w.out.Printf("settled in %v", time.Since(began).Round(time.Second))
			return nil
		case left != last:
			last, moved = left, time.Now()
			w.t.Logf("settling: %v", left)
		}
	}
	return fmt.Errorf("no progress for %v, with %d events unpublished, %d parked in the inbox and %d effects missing; the oldest: %s",
		stallAfter, last[0], last[1], last[2], testenv.Value[string](w.t, w.database.url(), `SELECT concat(
			(SELECT json_agg(e) FROM (SELECT route, partition_key, status, locked_by, last_error_message
				FROM postern.outbox_event WHERE status <> 'PUBLISHED' ORDER BY created_at LIMIT 5) e),
			(SELECT json_agg(p) FROM (SELECT consumer, partition_key, status, next_attempt_at, last_error_message
				FROM postern.inbox_parked ORDER BY id LIMIT 5) p))`))
}
