package inbox

import (
	"context"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/retention"
)

// retain deletes the consumer's old finished rows until ctx ends.
func (c *Consumer) retain(ctx context.Context, name string) {
	retention.Job{
		Schema: c.schema, Policy: retention.Policy(c.cfg.Retention), Logger: c.cfg.Logger, Consumer: name,
		InTx: func(ctx context.Context, fn func(pg.Tx) error) error {
			return c.inTx(ctx, func(tx *transaction) error {
				tx.allow(retention.BatchTimeout)
				return fn(tx.db)
			})
		},
	}.Run(ctx)
}
