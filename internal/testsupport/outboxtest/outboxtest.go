// Package outboxtest gives a test a migrated database of its own, and short ways
// to enqueue, relay and wait.
package outboxtest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// Outbox is a database with Postern's tables in the default schema.
type Outbox struct {
	URL  string
	Pool *pgxpool.Pool

	t testing.TB
}

// New returns an Outbox on the shared server.
func New(t testing.TB) *Outbox {
	t.Helper()
	return On(t, Database(t, ""))
}

// At migrates the given database.
func At(t testing.TB, url string) *Outbox {
	t.Helper()
	migrate(t, url, "")
	return On(t, url)
}

// On takes a database that is migrated.
func On(t testing.TB, url string) *Outbox {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return &Outbox{URL: url, Pool: pool, t: t}
}

// Enqueue commits events, from the source "test", and returns their ids.
func (o *Outbox) Enqueue(routes []core.Route, events ...core.Event) []string {
	o.t.Helper()
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: routes})
	require.NoError(o.t, err)
	ids, named := make([]string, len(events)), make([]core.Event, len(events))
	for i, e := range events {
		if e.ID == "" {
			e.ID = core.NewID()
		}
		ids[i], named[i] = e.ID, e
	}
	require.NoError(o.t, pgx.BeginFunc(o.t.Context(), o.Pool, func(tx pgx.Tx) error {
		return writer.Enqueue(o.t.Context(), core.Pgx(tx), named...)
	}))
	return ids
}

// StartRelay runs a relay until stop is called or the test ends.
func (o *Outbox) StartRelay(cfg core.RelayConfig) (stop func()) {
	o.t.Helper()
	_, stop = StartRelay(o.t, o.URL, cfg)
	return stop
}

// StartRelay runs a relay on the given database until stop is called or the test
// ends. It logs to the test unless cfg has a logger.
func StartRelay(t testing.TB, url string, cfg core.RelayConfig) (relay *core.Relay, stop func()) {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(t)
	}
	relay, err := core.NewRelay(url, cfg)
	require.NoError(t, err)
	return relay, testenv.Background(t, relay.Run)
}

// Status returns an event's status. If its routes differ, it lists each status,
// sorted and separated by commas.
func (o *Outbox) Status(id string) string {
	o.t.Helper()
	var status string
	require.NoError(o.t, o.Pool.QueryRow(o.t.Context(),
		`SELECT coalesce(string_agg(DISTINCT status, ',' ORDER BY status), '') FROM postern.outbox_event WHERE id = $1`, id).Scan(&status))
	return status
}

// WaitStatus waits until Status returns status.
func (o *Outbox) WaitStatus(id, status string) {
	o.t.Helper()
	testenv.Eventually(o.t, "event "+id+" to be "+status, func() bool { return o.Status(id) == status })
}

// Request asks the holders of an event's routes to "retry", "discard" or "replay" it.
func (o *Outbox) Request(action, id string) {
	o.t.Helper()
	tag, err := o.Pool.Exec(o.t.Context(), `
		WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ($1, 'test', 'test') RETURNING id)
		INSERT INTO postern.outbox_request (route, position, action, operation_id)
		SELECT e.route, e.position, $1, op.id FROM postern.outbox_event e, op WHERE e.id = $2`, action, id)
	require.NoError(o.t, err)
	require.NotZero(o.t, tag.RowsAffected(), "there is no event %s", id)
}
