package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/workflow"
)

// outside is a destination and a process engine. It writes what it accepts to the
// table effect, and fails what the table fault names.
type outside struct{ db *pgxpool.Pool }

func (o outside) fault(ctx context.Context, id string) error {
	var kind string
	if err := o.db.QueryRow(ctx, `SELECT coalesce(min(kind), '') FROM fault WHERE id = $1`, id).Scan(&kind); err != nil {
		return core.Unavailable(err)
	}
	cause := errors.New("refused on purpose")
	return map[string]error{
		"fail": core.Retryable(cause), "kill": core.Permanent(cause), "defer": core.Deferred(cause, time.Now().Add(time.Hour)), "skip": inbox.ErrSkip,
	}[kind]
}

func (o outside) accept(ctx context.Context, place, id string, payload []byte) error {
	if err := o.fault(ctx, id); err != nil {
		return err
	}
	_, err := o.db.Exec(ctx, `INSERT INTO effect (place, id, payload) VALUES ($1, $2, $3)`, place, id, payload)
	return err
}

func (o outside) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		outcomes[i] = o.accept(ctx, m.Route, m.ID, m.Payload)
	}
	return outcomes
}

func (o outside) Execute(ctx context.Context, c workflow.Command) (string, error) {
	if err := o.accept(ctx, "workflow", c.BusinessKey, []byte(c.ID)); err != nil {
		return "", workflow.Ended(err)
	}
	return c.BusinessKey, nil
}

func (o outside) Find(ctx context.Context, c workflow.Command) ([]string, error) {
	rows, _ := o.db.Query(ctx, `SELECT id FROM effect WHERE place = 'workflow' AND payload = $1`, []byte(c.ID))
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
