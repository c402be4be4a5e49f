package outboxdb

import (
	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
)

// relationsSQL lists the large tables and indexes, with the bytes that one live
// row needs in each. Without statistics it assumes wide rows, and so no bloat.
const relationsSQL = `
	SELECT c.relname::text AS name, t.relname::text AS "table", pg_relation_size(c.oid) AS bytes,
	       pg_relation_size(t.oid) AS table_bytes, CASE WHEN i.indexrelid IS NULL THEN coalesce((
	           SELECT 28 + sum(s.avg_width * (1 - s.null_frac)) FROM pg_stats s
	           WHERE s.schemaname = n.nspname AND s.tablename = t.relname), 2100)
	       ELSE 1.5 * (SELECT 12 + sum(coalesce(s.avg_width, nullif(x.attlen, -1), 64)) FROM unnest(i.indkey) WITH ORDINALITY key (k, nth)
	           JOIN pg_attribute x ON x.attrelid = c.oid AND x.attnum = nth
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

// Relation is one of Postern's tables, the inbox's included, or an index of one.
type Relation struct {
	Name, Table string
	// Needed is an estimate of the part of Bytes that live rows take.
	Bytes, Needed int64
}

// LargeRelations returns those of more than the given bytes that the role may read, by name.
func LargeRelations(tx *bounded.Tx, least int64) ([]Relation, error) {
	found, err := bounded.Structs[struct {
		Relation
		TableBytes int64
		RowBytes   float64
	}](tx, relationsSQL, bounded.Args{"name": string(tx.Schema), "least": least})
	if err != nil {
		return nil, err
	}
	relations, live := make([]Relation, len(found)), map[string]float64{}
	for i, r := range found {
		if _, known := live[r.Table]; !known {
			share := min(1, sampleBytes/float64(r.TableBytes+1))
			rows, err := bounded.Value[float64](tx,
				`SELECT count(*)::float8 FROM @schema@.`+pgx.Identifier{r.Table}.Sanitize()+` TABLESAMPLE SYSTEM (@percent::real)`,
				bounded.Args{"percent": 100 * share})
			if err != nil {
				return nil, err
			}
			live[r.Table] = rows / share
		}
		r.Needed = int64(live[r.Table] * r.RowBytes)
		relations[i] = r.Relation
	}
	return relations, nil
}
