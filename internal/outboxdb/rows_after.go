package outboxdb

import (
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
)

// RowsAfter passes the whole rows above a position to visit, in order.
func RowsAfter(tx *bounded.Tx, position int64, visit func(*Row) error) error {
	rows, _ := tx.Raw.Query(tx.Context(), tx.Schema.SQL(`SELECT `+columns+` FROM @schema@.outbox WHERE position > $2::bigint ORDER BY position`),
		pgx.QueryExecModeDescribeExec, pgx.QueryResultFormats(pageFormats[:columnCount]), math.MaxInt32, position) // Err returns the error.
	defer rows.Close()
	for rows.Next() {
		var row Row
		row.decode(rows.RawValues())
		if err := visit(&row); err != nil {
			return err
		}
	}
	return rows.Err()
}
