package txpipe

import (
	"cmp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// rows are those of a batch's last query. They close the batch whenever a lone
// query's rows would free the connection.
type rows struct {
	pgx.Rows
	// results is nil once it is closed.
	results pgx.BatchResults
	err     error
	// failed says that the query failed before it was described.
	failed bool
}

// lastRows leaves the query's error to Err, as pgx does for a lone query that it has sent.
func lastRows(results pgx.BatchResults) pgx.Rows {
	inner, err := results.Query()
	r := &rows{Rows: inner, results: results, failed: err != nil}
	r.closeOn(err)
	return r
}

func (r *rows) Close() {
	if r.results != nil {
		r.Rows.Close()
		r.err, r.results = r.results.Close(), nil
	}
}

func (r *rows) closeOn(err error) {
	if err != nil && r.Rows.Err() != nil {
		r.Close()
	}
}

func (r *rows) Err() error { return cmp.Or(r.Rows.Err(), r.err) }

func (r *rows) Next() bool {
	if r.Rows.Next() {
		return true
	}
	r.Close()
	return false
}

func (r *rows) Scan(dest ...any) error {
	err := r.Rows.Scan(dest...)
	r.closeOn(err)
	return err
}

func (r *rows) Values() ([]any, error) {
	values, err := r.Rows.Values()
	r.closeOn(err)
	return values, err
}

func (r *rows) FieldDescriptions() []pgconn.FieldDescription {
	if r.failed {
		return nil
	}
	return r.Rows.FieldDescriptions()
}

// row is that of a batch's last query.
type row struct {
	pgx.Row
	results pgx.BatchResults
}

func (r row) Scan(dest ...any) error { return cmp.Or(r.Row.Scan(dest...), r.results.Close()) }
