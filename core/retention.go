package core

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/retention"
	"github.com/postern/postern/internal/wake"
)

// Retention says how long settled rows are kept. A relay stores it for its routes
// and a consumer for its inbox, and every cleaner follows what is stored. Nothing
// undelivered or unprocessed is ever deleted.
//
// Outbox and Workflow are a relay's, and Inbox is a consumer's. Each refuses the other's.
type Retention struct {
	// Disabled leaves the cleaning to `postern retention`, run from cron.
	Disabled bool
	// Outbox is how long an event is kept once it has ended, and so
	// how long it can be replayed. The default is 30 days.
	Outbox time.Duration
	// Inbox is how long a consumer remembers a finished event. One that arrives
	// later than that, even for the first time, may be parked for an operator,
	// so keep this above the producers' Outbox and the broker's own retention.
	// The default is 60 days.
	Inbox time.Duration
	// Workflow is how long a finished command's record is kept. After that, a
	// hash of it stays. The default is 60 days, or twice Outbox if that is more.
	Workflow time.Duration
	// Archive, if set, is given each batch before it is deleted, as one JSON
	// object per row of "outbox", "inbox_event", "workflow_command" or
	// "idempotency_record". The batch is deleted only if Archive returns nil
	// before ctx ends, within 30 s. It may be given a row more than once.
	// A cleaner without an archive then leaves those rows alone.
	Archive func(ctx context.Context, table string, rows []json.RawMessage) error
}

// retain runs until ctx ends, on one of the relay's connections.
func retain(ctx context.Context, pool *pg.Pool, schema pg.Schema, cfg RelayConfig) {
	routes := make([]string, len(cfg.Routes))
	for i, r := range cfg.Routes {
		routes[i] = r.Name
	}
	retention.Job{
		Schema: schema, Policy: retention.Policy(cfg.Retention), Logger: cfg.Logger,
		Routes: routes,
		InTx: func(ctx context.Context, fn func(pg.Tx) error) error {
			defer func(began time.Time) {
				if pool.Short() { // Delivery has waited for it, and gets as long.
					wake.Sleep(ctx, time.Since(began))
				}
			}(time.Now())
			return pool.Do(ctx, time.Minute, func(ctx context.Context, conn *pgx.Conn) error {
				return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted},
					func(tx pgx.Tx) error { return fn(pg.PgxTx{Tx: tx}) })
			})
		},
	}.Run(ctx)
}
