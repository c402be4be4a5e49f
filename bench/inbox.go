package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	handWritten    = "hand-written"
	posternBatched = "postern-batched"
	// posternBatchHandler and handWrittenBatch write a batch with one statement.
	posternBatchHandler = "postern-batch-handler"
	handWrittenBatch    = "hand-written-batch"
	inboxWorkers        = 16

	inboxTablesSQL = `
		CREATE TABLE quote (key text PRIMARY KEY, events bigint NOT NULL);
		CREATE TABLE handled (consumer text, source text, id text, handled_at timestamptz NOT NULL DEFAULT now(),
			PRIMARY KEY (consumer, source, id))`
	// The ids are older UUIDv7s than the backlog's.
	inboxHistorySQL = `
		INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash)
		SELECT 'bench', 'quote-service', '01800000-0000-7000-8000-' || lpad(to_hex(n), 12, '0'), 'QuoteAccepted',
			'PROCESSED', now(), sha256(int4send(n))
		FROM generate_series(1, %d) n`
	quoteUpsertSQL  = `INSERT INTO quote VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET events = quote.events + 1`
	quotesUpsertSQL = `INSERT INTO quote SELECT key, count(*) FROM unnest($1::text[]) key GROUP BY key
		ON CONFLICT (key) DO UPDATE SET events = quote.events + excluded.events`
)

// inboxJob is a backlog for a consumer whose handler makes one upsert.
type inboxJob struct {
	source func(*run, backlog) inbox.Source
	// poison makes the handler fail one event in a hundred, after its upsert.
	poison bool
	// history is the number of rows that the inbox already has.
	history int
	// cutoff says that retention has deleted some, so that admission looks for a tombstone.
	cutoff bool
}

// maker returns a consumer with one of the job's handlers.
type maker func(*pgxpool.Pool, inbox.Config) (*inbox.Consumer, error)

func init() {
	clean := inboxJob{source: memorySource}
	register(scenario{name: "inbox", systems: clean.systems(), targets: []target{
		{atLeast: 1, against: handWritten}, {system: posternBatched, atLeast: 5, against: handWritten},
		{system: posternBatchHandler, atLeast: 10, against: handWritten},
	}})
	register(scenario{name: "inbox", systems: systems{handWritten: handWrittenInbox, handWrittenBatch: handWrittenBatchInbox}})
	for _, v := range []struct {
		name    string
		servers []string
		job     inboxJob
		keeps   float64
	}{
		{"kafka", []string{"kafka"}, inboxJob{source: kafkaSource}, 0.7},
		{"rabbitmq", []string{"rabbitmq"}, inboxJob{source: rabbitSource}, 0.7},
		{"poison", nil, inboxJob{source: memorySource, poison: true}, 0.8},
		{"after-retention", nil, inboxJob{source: memorySource, cutoff: true}, 0.9},
		{"10-million-rows", nil, inboxJob{source: memorySource, history: 10_000_000}, 0.8},
	} {
		register(scenario{name: "inbox/" + v.name, servers: v.servers, systems: v.job.systems(), targets: []target{
			{atLeast: v.keeps, baseline: "inbox"}, {system: posternBatched, atLeast: v.keeps, baseline: "inbox"},
		}})
	}
}

func (j inboxJob) systems() systems { return j.systemsOf(j.consume) }

// systemsOf measures each kind of consumer.
func (j inboxJob) systemsOf(consume func(r *run, batchSize int, newConsumer maker)) systems {
	return systems{
		postern:             func(r *run) { consume(r, 1, j.eachAlone) },
		posternBatched:      func(r *run) { consume(r, r.tuned("inbox.batch", 100), j.eachAlone) },
		posternBatchHandler: func(r *run) { consume(r, r.tuned("inbox.batch", 100), j.allAtOnce) },
	}
}

var errPoison = errors.New("poison")

func (j inboxJob) fails(e core.Event) bool { return j.poison && eventNumber(e.ID)%100 == 50 }

func (j inboxJob) eachAlone(pool *pgxpool.Pool, cfg inbox.Config) (*inbox.Consumer, error) {
	return inbox.New(inbox.Pgx(pool), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		_, err := tx.Exec(ctx, quoteUpsertSQL, e.Key)
		if j.fails(e) {
			return errPoison
		}
		return err
	})
}

func (j inboxJob) allAtOnce(pool *pgxpool.Pool, cfg inbox.Config) (*inbox.Consumer, error) {
	return inbox.NewBatch(inbox.Pgx(pool), cfg, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		keys := make([]string, len(events))
		for i, e := range events {
			keys[i] = e.Key
		}
		_, err := tx.Exec(ctx, quotesUpsertSQL, keys)
		if i := slices.IndexFunc(events, j.fails); i >= 0 {
			return inbox.Blame(events[i], errPoison)
		}
		return err
	})
}

func inboxBacklog(r *run) backlog { return backlog{events: r.size(50_000)} }

// database returns a pool with every connection open, on emptied tables.
func (j inboxJob) database(r *run) (string, *pgxpool.Pool) {
	history := 0
	if j.history > 0 {
		history = r.size(j.history)
	}
	url := r.seeded(fmt.Sprint("inbox ", history), func(r *run, url string) {
		r.exec(url, inboxTablesSQL, fmt.Sprintf(inboxHistorySQL, history))
	})
	if history == 0 {
		r.exec(url, "TRUNCATE quote, handled, postern.inbox_event, postern.inbox_parked, postern.inbox_cutoff, postern.inbox_tombstone")
	} else {
		r.exec(url, "TRUNCATE quote", "SET LOCAL postern.forget = 'on'; DELETE FROM postern.inbox_event WHERE event_id > '"+idPrefix+"'",
			"TRUNCATE postern.inbox_tombstone", "VACUUM ANALYZE postern.inbox_event")
	}
	r.exec(url, "ALTER SEQUENCE postern.inbox_horizon RESTART")
	if j.cutoff {
		r.exec(url, `INSERT INTO postern.inbox_cutoff (consumer, deleted_until) VALUES ('bench', '2020-01-01Z')`)
	}
	r.exec(url, "CHECKPOINT")
	return url, r.openPool(url)
}

// openPool returns one with a connection open for each worker.
func (r *run) openPool(url string) *pgxpool.Pool {
	pool := r.pool(url, inboxWorkers)
	for range inboxWorkers {
		conn, err := pool.Acquire(r.ctx)
		r.must(err)
		defer conn.Release()
	}
	return pool
}

// consume times from the first message's arrival, which leaves out joining a
// consumer group, until every message may be acknowledged.
func (j inboxJob) consume(r *run, batchSize int, newConsumer maker) {
	b := inboxBacklog(r)
	url, pool := j.database(r)
	source := j.source(r, b)

	var settled, processed atomic.Int64
	done := make(chan struct{})
	consumer, err := newConsumer(pool, inbox.Config{
		Name: "bench", BatchSize: batchSize, Logger: slog.New(slog.DiscardHandler),
		Hooks: inbox.Hooks{Settled: func(h inbox.Handling, outcome inbox.Outcome, _ string) {
			if outcome == inbox.Processed {
				processed.Add(1)
			}
			if !h.Parked && settled.Add(1) == int64(b.events) {
				close(done)
			}
		}},
	})
	r.must(err)

	m := r.startMeter()
	began := sync.OnceValue(time.Now)
	stop := r.background(func(ctx context.Context) error {
		return consumer.Run(ctx, inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
			return source.Consume(ctx, func(ctx context.Context, m inbox.Message, ack func()) error {
				began()
				return deliver(ctx, m, ack)
			})
		}))
	})
	r.await(done)
	m.finish(b.events, time.Since(began()))
	stop()

	parked := testenv.Value[int](r, url, "SELECT count(*) FROM postern.inbox_parked")
	if parked > 0 && !j.poison || int(processed.Load())+parked != b.events {
		r.Fatalf("of %d events, %d were processed and %d parked", b.events, processed.Load(), parked)
	}
	r.expectUpserts(url, b.events-parked)
}

// handWrittenInbox is a transaction and a dedup insert for each message, with no
// decoding, no order and no parking.
func handWrittenInbox(r *run) {
	url, pool := inboxJob{}.database(r)
	messages := inboxBacklog(r).messages()
	var next atomic.Int64
	r.timed(len(messages), func() {
		r.parallel(inboxWorkers, func(int) {
			for i := next.Add(1) - 1; i < int64(len(messages)); i = next.Add(1) - 1 {
				m := messages[i]
				_, err := handleOnce(r.ctx, pool, m.Source, m.ID, m.Key)
				r.must(err)
			}
		})
	})
	r.expectUpserts(url, len(messages))
}

// handleOnce makes an event's upsert, unless its dedup insert finds it a repeat.
func handleOnce(ctx context.Context, pool *pgxpool.Pool, source, id, key string) (first bool, err error) {
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `INSERT INTO handled VALUES ('bench', $1, $2) ON CONFLICT DO NOTHING`, source, id)
		if first = tag.RowsAffected() == 1; first {
			_, err = tx.Exec(ctx, quoteUpsertSQL, key)
		}
		return err
	})
	return first, err
}

// handWrittenBatchInbox is handWrittenInbox with one dedup insert and one upsert for each
// batch. Each worker has keys of its own, as with partitions, so none waits for another.
func handWrittenBatchInbox(r *run) {
	url, pool := inboxJob{}.database(r)
	b := inboxBacklog(r)
	shares := make([][]*core.Message, r.tuned("inbox.workers", inboxWorkers))
	for i, m := range b.messages() {
		share := b.key(i) % len(shares)
		shares[share] = append(shares[share], m)
	}
	r.timed(b.events, func() {
		r.parallel(len(shares), func(worker int) {
			for batch := range slices.Chunk(shares[worker], r.tuned("inbox.batch", 100)) {
				r.must(pgx.BeginFunc(r.ctx, pool, func(tx pgx.Tx) error { return applyByHand(r.ctx, tx, batch) }))
			}
		})
	})
	r.expectUpserts(url, b.events)
}

func applyByHand(ctx context.Context, tx pgx.Tx, batch []*core.Message) error {
	sources, ids, keyOf := make([]string, len(batch)), make([]string, len(batch)), make(map[[2]string]string, len(batch))
	for i, m := range batch {
		sources[i], ids[i], keyOf[[2]string{m.Source, m.ID}] = m.Source, m.ID, m.Key
	}
	rows, _ := tx.Query(ctx, `INSERT INTO handled SELECT 'bench', * FROM unnest($1::text[], $2::text[])
		ON CONFLICT DO NOTHING RETURNING source, id`, sources, ids) // ForEachRow returns the error.
	var name [2]string
	keys := make([]string, 0, len(batch))
	if _, err := pgx.ForEachRow(rows, []any{&name[0], &name[1]}, func() error {
		keys = append(keys, keyOf[name])
		return nil
	}); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, quotesUpsertSQL, keys)
	return err
}

func (r *run) expectUpserts(url string, want int) {
	if got := testenv.Value[int](r, url, "SELECT coalesce(sum(events), 0)::bigint FROM quote"); got != want {
		r.Fatalf("%d events took effect, not %d", got, want)
	}
}
