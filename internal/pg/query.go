package pg

// Query is a statement for one row, to be run later and scanned into Dest.
type Query struct {
	SQL        string
	Args, Dest []any
}
