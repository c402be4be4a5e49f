package reconcile

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

func bloat(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		relations, err := outboxdb.LargeRelations(tx, p.cfg.MaxBloatBytes)
		for _, r := range relations {
			wasted := r.Bytes - r.Needed
			if wasted <= p.cfg.MaxBloatBytes || wasted < r.Bytes/4*3 {
				continue
			}
			name := pgx.Identifier{string(p.db.Schema), r.Name}.Sanitize()
			kind, next := "table", "End any old transaction or stale replication slot, then run VACUUM "+name+
				". New rows reuse the space; pg_repack gives it back without blocking writers."
			if r.Name != r.Table {
				kind, next = "index", "End any old transaction, then run REINDEX INDEX CONCURRENTLY "+name+"."
			}
			findings = append(findings, ops.Finding{
				Subject: r.Name, Count: 1, Unit: "tables", Samples: []string{r.Name}, NextStep: next,
				Summary: fmt.Sprintf("about %d of the %d MiB of the %s %s are dead or free space", wasted>>20, r.Bytes>>20, kind, r.Name),
			})
		}
		return err
	})
	return findings, err
}
