package inboxtest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// DB is a migrated database with a table, effect, that handlers append to.
type DB struct {
	t    *testing.T
	URL  string
	Pool *pgxpool.Pool
}

// EffectSQL records an effect, given a label.
const EffectSQL = `INSERT INTO effect (label) VALUES ($1::text)`

// New returns a DB on the shared server.
func New(t *testing.T) *DB { return on(t, outboxtest.Database(t, "")) }

// At makes a DB of an empty database.
func At(t *testing.T, url string) *DB {
	_, err := migrations.Up(t.Context(), url, "")
	require.NoError(t, err)
	return on(t, url)
}

func on(t *testing.T, url string) *DB {
	db := &DB{t: t, URL: url, Pool: Pool(t, url, 4)}
	db.Exec(`CREATE TABLE effect (n serial, label text)`)
	return db
}

// Pool opens a pool for the rest of the test.
func Pool(t *testing.T, url string, size int32) *pgxpool.Pool {
	pool, err := openPool(t.Context(), url, size)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func openPool(ctx context.Context, url string, size int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = size
	return pgxpool.NewWithConfig(ctx, config)
}

// Apply is a handler whose effect is labelled with the event's payload.
func Apply(ctx context.Context, tx pgx.Tx, e core.Event) error {
	_, err := tx.Exec(ctx, EffectSQL, string(e.Payload))
	return err
}

// Message returns a CloudEvent from the source "shop" whose payload is its id.
// more holds further attributes, as names and values.
func Message(id, key string, more ...string) inbox.Message {
	m := inbox.Message{Key: key, Body: []byte(id)}
	attributes := append([]string{"specversion", "1.0", "id", id, "source", "shop", "type", "Paid", "partitionkey", key}, more...)
	at := map[string]int{}
	for i := 0; i < len(attributes); i += 2 {
		h := inbox.Header{Name: "ce_" + attributes[i], Value: attributes[i+1]}
		if j, ok := at[h.Name]; ok {
			m.Headers[j] = h
		} else if h.Value != "" {
			at[h.Name] = len(m.Headers)
			m.Headers = append(m.Headers, h)
		}
	}
	return m
}

// Start runs a consumer on the DB's pool. See the function [Start].
func (db *DB) Start(cfg inbox.Config, handler inbox.Handler[pgx.Tx], sources ...inbox.Source) (c *inbox.Consumer, stop func()) {
	return Start(db.t, inbox.Pgx(db.Pool), cfg, handler, sources...)
}

// Start runs a consumer until stop is called or the test ends. Unless cfg says
// otherwise, its name is "test" and it does not retry within a test's lifetime.
func Start[Tx any](t *testing.T, db inbox.Database[Tx], cfg inbox.Config, handler inbox.Handler[Tx], sources ...inbox.Source) (c *inbox.Consumer, stop func()) {
	return start(t, cfg, func(cfg inbox.Config) (*inbox.Consumer, error) { return inbox.New(db, cfg, handler) }, sources)
}

// StartBatch is [Start] for a batch handler.
func StartBatch[Tx any](t *testing.T, db inbox.Database[Tx], cfg inbox.Config, handler inbox.BatchHandler[Tx], sources ...inbox.Source) (c *inbox.Consumer, stop func()) {
	return start(t, cfg, func(cfg inbox.Config) (*inbox.Consumer, error) { return inbox.NewBatch(db, cfg, handler) }, sources)
}

// StartEffect is [Start] for an effect.
func StartEffect[Tx, R any](t *testing.T, db inbox.Database[Tx], cfg inbox.Config, effect inbox.Effect[Tx, R], sources ...inbox.Source) (c *inbox.Consumer, stop func()) {
	return start(t, cfg, func(cfg inbox.Config) (*inbox.Consumer, error) { return inbox.NewEffect(db, cfg, effect) }, sources)
}

func start(t *testing.T, cfg inbox.Config, create func(inbox.Config) (*inbox.Consumer, error), sources []inbox.Source) (c *inbox.Consumer, stop func()) {
	if cfg.Name == "" {
		cfg.Name = "test"
	}
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(t)
	}
	if cfg.Retry.Backoff == nil {
		cfg.Retry.Backoff = []time.Duration{time.Hour}
	}
	c, err := create(cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, c.Run(ctx, sources...)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return c, stop
}

// Exec runs SQL.
func (db *DB) Exec(sql string, args ...any) {
	db.t.Helper()
	_, err := db.Pool.Exec(db.t.Context(), sql, args...)
	require.NoError(db.t, err)
}

// Strings returns a query's one column.
func (db *DB) Strings(sql string, args ...any) []string {
	db.t.Helper()
	rows, _ := db.Pool.Query(db.t.Context(), sql, args...) // CollectRows returns the error.
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(db.t, err)
	return values
}

// Count returns the number of rows that follow FROM.
func (db *DB) Count(from string, args ...any) (n int) {
	db.t.Helper()
	require.NoError(db.t, db.Pool.QueryRow(db.t.Context(), "SELECT count(*) FROM "+from, args...).Scan(&n))
	return n
}

// WaitCount waits for [DB.Count] to reach n.
func (db *DB) WaitCount(n int, from string, args ...any) {
	db.t.Helper()
	testenv.Eventually(db.t, fmt.Sprintf("%d rows in %s", n, from), func() bool { return db.Count(from, args...) >= n })
}

// Effects returns the labels of the effects, oldest first.
func (db *DB) Effects() []string { return db.Strings(`SELECT label FROM effect ORDER BY n`) }

// WaitStatus waits for an event to have a status in inbox_event.
func (db *DB) WaitStatus(id, status string) {
	db.t.Helper()
	testenv.Eventually(db.t, id+" to be "+status, func() bool {
		return db.Count(`postern.inbox_event WHERE event_id = $1 AND status = $2`, id, status) > 0
	})
}

// Operate calls inbox_retry, inbox_discard or inbox_skip_gap on a parked event.
func (db *DB) Operate(action, id string) {
	db.t.Helper()
	require.Equal(db.t, []string{"true"}, db.Strings(`SELECT postern.inbox_`+action+`(id)::text FROM postern.inbox_parked WHERE event_id = $1`, id))
}
