package outboxdb

import (
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
)

// ReadRows passes the whole rows at some positions to visit, in order.
func ReadRows(tx *bounded.Tx, positions []int64, visit func(*Row) error) error {
	return readRows(tx, `position = ANY($2::bigint[])`, positions, visit)
}

// RowsAfter is [ReadRows] for all those above a position.
func RowsAfter(tx *bounded.Tx, position int64, visit func(*Row) error) error {
	return readRows(tx, `position > $2::bigint`, position, visit)
}

func readRows[A int64 | []int64](tx *bounded.Tx, where string, arg A, visit func(*Row) error) error {
	rows, err := tx.Raw.Query(tx.Context(), tx.Schema.SQL(`SELECT `+columns+` FROM @schema@.outbox WHERE `+where+` ORDER BY position`),
		pgx.QueryExecModeDescribeExec, pgx.QueryResultFormats(pageFormats[:columnCount]), math.MaxInt32, arg)
	if err != nil {
		return err
	}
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
