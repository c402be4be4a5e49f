package reconcile

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

// relationsSQL lists the large tables and indexes, with the bytes that one live
// row needs in each. Without statistics it assumes wide rows, and so no bloat.
const relationsSQL = `
	SELECT c.relname::text AS name, t.relname::text AS "table", pg_relation_size(c.oid) AS bytes,
	       pg_relation_size(t.oid) AS table_bytes, CASE WHEN i.indexrelid IS NULL THEN coalesce((
	           SELECT 28 + sum(s.avg_width * (1 - s.null_frac)) FROM pg_stats s
	           WHERE s.schemaname = n.nspname AND s.tablename = t.relname), 2100)
	       ELSE 1.5 * (SELECT 12 + sum(coalesce(s.avg_width, 64)) FROM unnest(i.indkey) k
	           LEFT JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = k
	           LEFT JOIN pg_stats s ON s.schemaname = n.nspname AND s.tablename = t.relname AND s.attname = a.attname)
	       END::float8 AS row_bytes
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN pg_index i ON i.indexrelid = c.oid
	JOIN pg_class t ON t.oid = coalesce(i.indrelid, c.oid)
	WHERE n.nspname = @name AND t.relkind = 'r' AND t.relname ~ '^(outbox|inbox|workflow|idempotency|relay)(_|$)'
	  AND has_table_privilege(t.oid, 'SELECT') AND pg_relation_size(c.oid) > @least::bigint
	ORDER BY 1`

// sampleBytes is how much of a table is read to estimate its live rows. The
// server's own count is lost in a crash, and lags a burst.
const sampleBytes = 8 << 20

func bloat(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		relations, err := bounded.Structs[struct {
			Name, Table       string
			Bytes, TableBytes int64
			RowBytes          float64
		}](tx, relationsSQL, bounded.Args{"name": string(p.db.Schema), "least": p.cfg.MaxBloatBytes})
		if err != nil {
			return err
		}
		live := map[string]float64{}
		for _, r := range relations {
			rows, known := live[r.Table]
			if !known {
				share := min(1, sampleBytes/float64(r.TableBytes+1))
				err := tx.Row(`SELECT count(*)::float8 FROM @schema@.`+pgx.Identifier{r.Table}.Sanitize()+` TABLESAMPLE SYSTEM (@percent::real)`,
					bounded.Args{"percent": 100 * share}).Scan(&rows)
				if err != nil {
					return err
				}
				rows /= share
				live[r.Table] = rows
			}
			wasted := r.Bytes - int64(rows*r.RowBytes)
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
				Subject: r.Name, Count: 1, Samples: []string{r.Name}, NextStep: next,
				Summary: fmt.Sprintf("about %d of the %d MiB of the %s %s are dead or free space", wasted>>20, r.Bytes>>20, kind, r.Name),
			})
		}
		return nil
	})
	return findings, err
}
