package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// The peer skip-locked is the textbook relay: it claims rows of a status table,
// publishes them and marks them. skip-locked-delete deletes them instead, in a
// transaction that commits once they are sent. Neither keeps order.
const (
	eventColumnsSQL = `position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
			id text NOT NULL, source text NOT NULL, topic text NOT NULL, event_type text NOT NULL,
			event_version integer NOT NULL, partition_key text, tenant_id text, aggregate_type text, aggregate_id text,
			aggregate_version bigint, content_type text NOT NULL, correlation_id text NOT NULL,
			occurred_at timestamptz NOT NULL, payload bytea NOT NULL`
	queueTableSQL = `CREATE TABLE queue_outbox (` + eventColumnsSQL + `);
		ALTER TABLE queue_outbox ALTER payload SET COMPRESSION lz4`
	statusTableSQL = `
		CREATE TABLE status_outbox (` + eventColumnsSQL + `,
			status text NOT NULL DEFAULT 'PENDING', locked_until timestamptz, published_at timestamptz);
		CREATE INDEX ON status_outbox (position) WHERE status = 'PENDING';
		ALTER TABLE status_outbox ALTER payload SET COMPRESSION lz4`
	statusColumns = `id, source, topic, event_type, event_version, partition_key, tenant_id, aggregate_type, ` +
		`aggregate_id, aggregate_version, content_type, correlation_id, occurred_at, payload`
	claimSQL = `
		UPDATE status_outbox SET status = 'PUBLISHING', locked_until = now() + interval '30 s'
		WHERE position = ANY (ARRAY(
			SELECT position FROM status_outbox WHERE status = 'PENDING' ORDER BY position LIMIT $1 FOR UPDATE SKIP LOCKED))
		RETURNING position, ` + statusColumns
	takeSQL = `
		DELETE FROM queue_outbox WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM queue_outbox ORDER BY position LIMIT $1 FOR UPDATE SKIP LOCKED))
		RETURNING position, ` + statusColumns
	markSQL    = `UPDATE status_outbox SET status = 'PUBLISHED', published_at = now() WHERE position = ANY ($1)`
	releaseSQL = `UPDATE status_outbox SET status = 'PENDING' WHERE position = ANY ($1)`
)

// drainSkipLocked measures the textbook relay, and checks that every event arrives.
func (r *run) drainSkipLocked(b backlog, to core.Transport) {
	b.events = r.size(b.events)
	url := r.skipLockedDatabase()
	r.load(url, pgx.Identifier{"status_outbox"}, strings.Split(statusColumns, ", "), b.events, func(i int) ([]any, error) {
		return statusValues(b.message(i)), nil
	})
	url = r.reach(url)
	t := newTally(b, false)
	r.drain(t, func() func() { return r.startSkipLocked(url, r.tuned("skip-locked.workers", 2), t.watch(to)) })
}

func (r *run) skipLockedDatabase() string {
	url := testenv.Database(r)
	r.exec(url, statusTableSQL)
	return url
}

func (r *run) queueDatabase() string {
	url := testenv.Database(r)
	r.exec(url, queueTableSQL)
	return url
}

func statusValues(m *core.Message) []any {
	return []any{
		m.ID, m.Source, m.Topic, m.Type, m.Version, m.Key, m.Tenant, m.AggregateType,
		m.AggregateID, m.AggregateVersion, m.ContentType, m.CorrelationID, m.OccurredAt, m.Payload,
	}
}

func (r *run) startSkipLocked(url string, workers int, to core.Transport) (stop func()) {
	return r.startPolling(url, workers, relayClaimed, to)
}

// relayStep sends at most limit rows, and returns their number.
type relayStep func(ctx context.Context, pool *pgxpool.Pool, limit int, to core.Transport) (int, error)

func (r *run) startPolling(url string, workers int, step relayStep, to core.Transport) (stop func()) {
	pool := r.pool(url, workers)
	batch, poll := r.tuned("skip-locked.batch", 1000), time.Duration(r.tuned("skip-locked.poll-us", 1000))*time.Microsecond
	return r.background(func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for range workers {
			group.Go(func() error {
				for {
					n, err := step(ctx, pool, batch, to)
					if err != nil {
						return err
					}
					if n == 0 || n < batch && r.gather > 0 {
						testenv.Sleep(ctx, max(poll, r.gather))
					}
				}
			})
		}
		return group.Wait()
	})
}

func relayClaimed(ctx context.Context, pool *pgxpool.Pool, limit int, to core.Transport) (int, error) {
	rows, _ := pool.Query(ctx, claimSQL, limit) // CollectRows reports the error.
	batch, err := pgx.CollectRows(rows, scanMessage)
	if err != nil || len(batch) == 0 {
		return 0, err
	}
	var published, failed []int64
	for i, err := range to.Publish(ctx, batch) {
		if err == nil {
			published = append(published, batch[i].Position)
		} else {
			failed = append(failed, batch[i].Position)
		}
	}
	if _, err = pool.Exec(ctx, markSQL, published); err == nil && len(failed) > 0 {
		_, err = pool.Exec(ctx, releaseSQL, failed)
	}
	return len(batch), err
}

func relayDeleted(ctx context.Context, pool *pgxpool.Pool, limit int, to core.Transport) (n int, err error) {
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, takeSQL, limit)
		batch, err := pgx.CollectRows(rows, scanMessage)
		if n = len(batch); err != nil || n == 0 {
			return err
		}
		return errors.Join(to.Publish(ctx, batch)...)
	})
	return n, err
}

func scanMessage(row pgx.CollectableRow) (*core.Message, error) {
	m := new(core.Message)
	return m, row.Scan(&m.Position, &m.ID, &m.Source, &m.Topic, &m.Type, &m.Version, &m.Key, &m.Tenant,
		&m.AggregateType, &m.AggregateID, &m.AggregateVersion, &m.ContentType, &m.CorrelationID, &m.OccurredAt, &m.Payload)
}
