package main

import (
	"context"
	"database/sql"
	"fmt"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"gorm.io/gorm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
)

const (
	writerConnections = 16

	quoteTableSQL = `CREATE TABLE quote (id integer PRIMARY KEY, version bigint NOT NULL) WITH (fillfactor = 80);
		INSERT INTO quote SELECT generate_series(0, 9999), 0; ANALYZE quote`
	changeQuoteSQL = `UPDATE quote SET version = version + 1 WHERE id = $1`
)

// writer commits one business transaction: it updates a row of the table quote,
// and enqueues the messages' events.
type writer func(ctx context.Context, quote int, messages []*core.Message) error

// openWriter connects a writer to a system's database.
type openWriter func(r *run, url string) writer

// beginFunc is pgx's, or Postern's.
type beginFunc func(context.Context, interface {
	Begin(context.Context) (pgx.Tx, error)
}, func(pgx.Tx) error) error

func pgxWriter(r *run, url string, enqueue func(context.Context, pgx.Tx, []*core.Message) error) writer {
	return writerIn(pgx.BeginFunc, r, url, enqueue)
}

func writerIn(begin beginFunc, r *run, url string, enqueue func(context.Context, pgx.Tx, []*core.Message) error) writer {
	pool := r.pool(url, writerConnections)
	return func(ctx context.Context, quote int, messages []*core.Message) error {
		return begin(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, changeQuoteSQL, quote); err != nil {
				return err
			}
			return enqueue(ctx, tx, messages)
		})
	}
}

type committer interface {
	core.Tx
	Commit() error
}

func sqlWriter[Tx committer](
	begin func(context.Context, *sql.TxOptions) (Tx, error), enqueue func(context.Context, Tx, []*core.Message) error,
) writer {
	return func(ctx context.Context, quote int, messages []*core.Message) error {
		tx, err := begin(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := tx.ExecContext(ctx, changeQuoteSQL, quote); err != nil {
			return err
		}
		if err := enqueue(ctx, tx, messages); err != nil {
			return err
		}
		return tx.Commit()
	}
}

// enqueueOn returns Postern's Enqueue for one type of transaction.
func enqueueOn[Tx any](r *run, adapt func(Tx) core.Tx) func(context.Context, Tx, []*core.Message) error {
	outbox, err := core.NewWriter(core.WriterConfig{Source: benchSource, Routes: standard.routesTo(nil)})
	r.must(err)
	return func(ctx context.Context, tx Tx, messages []*core.Message) error {
		events := make([]core.Event, len(messages))
		for i, m := range messages {
			events[i] = m.Event
		}
		return outbox.Enqueue(ctx, adapt(tx), events...)
	}
}

func posternOnPgx(r *run, url string) writer { return pgxWriter(r, url, enqueueOn(r, core.Pgx)) }

func posternOnBeginFunc(r *run, url string) writer {
	return writerIn(core.BeginFunc, r, url, enqueueOn(r, core.Pgx))
}

func posternOnSQL(driver string) openWriter {
	return func(r *run, url string) writer {
		return sqlWriter(r.sqlDB(driver, url, writerConnections).BeginTx, enqueueOn(r, func(tx *sql.Tx) core.Tx { return tx }))
	}
}

func posternOnSqlx(r *run, url string) writer {
	db := sqlx.NewDb(r.sqlDB("pgx", url, writerConnections), "pgx")
	return sqlWriter(db.BeginTxx, enqueueOn(r, func(tx *sqlx.Tx) core.Tx { return tx }))
}

func posternOnGORM(r *run, url string) writer {
	db := r.gorm(r.sqlDB("pgx", url, writerConnections))
	enqueue := enqueueOn(r, gormtx.Of)
	return func(ctx context.Context, quote int, messages []*core.Message) error {
		return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			if err := tx.Exec(forGORM(changeQuoteSQL), quote).Error; err != nil {
				return err
			}
			return enqueue(ctx, tx, messages)
		})
	}
}

// pipelined sends a statement for each message, all in one round trip.
func pipelined(statement string, args func(*core.Message) []any) func(context.Context, pgx.Tx, []*core.Message) error {
	return func(ctx context.Context, tx pgx.Tx, messages []*core.Message) error {
		if len(messages) == 1 {
			_, err := tx.Exec(ctx, statement, args(messages[0])...)
			return err
		}
		var batch pgx.Batch
		for _, m := range messages {
			batch.Queue(statement, args(m)...)
		}
		return tx.SendBatch(ctx, &batch).Close()
	}
}

// posternInSQL calls the SQL function, which cannot wake a relay in this process.
func posternInSQL(r *run, url string) writer {
	const statement = `SELECT postern.enqueue($1, $2, $3, $4, id => $5, source => $6, tenant_id => $7,
		aggregate_type => $8, aggregate_id => $9, aggregate_version => $10)`
	return pgxWriter(r, url, pipelined(statement, func(m *core.Message) []any {
		return []any{m.Route, m.Topic, m.Type, m.Payload, m.ID, m.Source, m.Tenant, m.AggregateType, m.AggregateID, m.AggregateVersion}
	}))
}

func tableWriter(table string) openWriter {
	statement := fmt.Sprintf(`INSERT INTO %s (%s) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`, table, statusColumns)
	return func(r *run, url string) writer { return pgxWriter(r, url, pipelined(statement, statusValues)) }
}

func watermillWriter(r *run, url string) writer {
	config := wmsql.PublisherConfig{SchemaAdapter: r.watermillSchema()}
	return sqlWriter(r.sqlDB("pgx", url, writerConnections).BeginTx, func(_ context.Context, tx *sql.Tx, messages []*core.Message) error {
		publisher, err := wmsql.NewPublisher(tx, config, nil)
		if err != nil {
			return err
		}
		wrapped := make([]*message.Message, len(messages))
		for i, m := range messages {
			wrapped[i] = watermillMessage(&m.Event)
		}
		return forwarder.NewPublisher(publisher, forwarder.PublisherConfig{}).Publish(benchTopic, wrapped...)
	})
}

func riverWriter(r *run, url string) writer {
	// A client notifies the workers at most once in this time.
	client, err := river.NewClient(riverpgxv5.New(nil), &river.Config{Logger: errorsOnly, FetchCooldown: max(river.FetchCooldownMin, r.gather)})
	r.must(err)
	return pgxWriter(r, url, func(ctx context.Context, tx pgx.Tx, messages []*core.Message) error {
		jobs := make([]river.InsertManyParams, len(messages))
		for i, m := range messages {
			jobs[i].Args = jobOf(m)
		}
		_, err := client.InsertManyTx(ctx, tx, jobs)
		return err
	})
}
