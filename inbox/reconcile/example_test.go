package reconcile_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/reconcile"
)

func ExampleReconciler_Run() {
	ctx := context.Background()

	checks, err := reconcile.New(os.Getenv("DATABASE_URL"), reconcile.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer checks.Close()
	err = checks.Run(ctx)
	log.Print(err)
}

func ExampleMissingEvents() {
	var writer *core.Writer

	accepted := reconcile.MissingEvents{
		Name: "accepted-quotes",
		Query: `SELECT id AS aggregate_id, accepted_at AS changed_at, 'QuoteAccepted' AS event_type
			FROM quote WHERE status = 'ACCEPTED'`,
		Repair: func(ctx context.Context, tx pgx.Tx, row reconcile.Missing) error {
			e := core.Event{Type: row.EventType, AggregateType: "QUOTE", AggregateID: row.AggregateID}
			err := tx.QueryRow(ctx, `SELECT to_json(q) FROM quote q WHERE id = $1 FOR UPDATE`, row.AggregateID).Scan(&e.Payload)
			if err != nil {
				return err
			}
			return writer.Enqueue(ctx, core.Pgx(tx), e)
		},
	}
	_ = reconcile.Config{MissingEvents: []reconcile.MissingEvents{accepted}}
}

func ExampleReadModel() {
	search := reconcile.ReadModel{
		Name: "quote-search",
		Query: `SELECT q.id AS aggregate_id, q.version AS aggregate_version, q.updated_at AS changed_at,
				s.version AS model_version
			FROM quote q LEFT JOIN quote_search s USING (id)`,
	}
	_ = reconcile.Config{ReadModels: []reconcile.ReadModel{search}}
}
