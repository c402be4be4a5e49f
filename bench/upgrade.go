package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// format1Scripts is how many migrations the first release had.
const format1Scripts = 8

const upgradeInboxSQL = `INSERT INTO postern.inbox_consumer VALUES ('bench', now());
	INSERT INTO postern.inbox_event (processed_at, consumer, source_service, event_id, event_type, status, payload_hash)
	SELECT now(), 'bench', 'bench', 'e' || lpad(n::text, 9, '0'), 'QuoteAccepted', 'PROCESSED', sha256('') FROM generate_series(1, %d) n`

func init() {
	register(scenario{name: "upgrade", systems: systems{postern: upgrade}, targets: []target{{absolute: true, atMost: 1000}}})
}

// upgrade reports the slowest business transaction while a full database of format 1
// is migrated. A transaction that has enqueued is in the way for the first 3 s.
func upgrade(r *run) {
	events, url := r.size(5_000_000), testenv.Database(r)
	scripts, err := migrations.Scripts("")
	r.must(err)
	for _, script := range scripts[:format1Scripts] {
		r.exec(url, script.SQL)
	}
	r.exec(url, fmt.Sprintf(opsLogSQL, events), fmt.Sprintf(upgradeInboxSQL, events), quoteTableSQL, "VACUUM ANALYZE", "CHECKPOINT")

	write := posternInSQL(r, url)
	var mu sync.Mutex
	var written int
	var slowest time.Duration
	stop := r.background(func(ctx context.Context) error {
		r.parallel(writerConnections, func(int) {
			for took := time.Duration(0); ctx.Err() == nil; {
				mu.Lock()
				written, slowest = written+1, max(slowest, took)
				i := written
				mu.Unlock()
				began := time.Now()
				r.must(write(r.ctx, standard.key(i), []*core.Message{standard.message(i)}))
				took = time.Since(began)
			}
		})
		return nil
	})
	long := r.connect(url)
	_, err = long.Exec(r.ctx, `BEGIN; SELECT postern.enqueue('bench', 't', 'T', '')`)
	r.must(err)
	r.background(func(ctx context.Context) error {
		testenv.Sleep(ctx, 3*time.Second)
		return long.Close(r.ctx)
	})

	began := time.Now()
	_, err = migrations.Up(r.ctx, url, "")
	r.must(err)
	took := time.Since(began)
	testenv.Sleep(r.ctx, 200*time.Millisecond)
	stop()
	r.report(slowest.Seconds()*1000, "ms")
	r.measure("duration", took.Seconds(), "s")
}
