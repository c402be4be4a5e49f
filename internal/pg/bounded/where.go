package bounded

import (
	"fmt"
	"strings"
	"time"
)

// Where builds a condition, and the arguments of the statement that it is part of.
type Where struct {
	Args  Args
	terms []string
}

// NewWhere returns a condition that every row meets.
func NewWhere() *Where { return &Where{Args: Args{}, terms: []string{"true"}} }

// Another returns a second such condition for the same statement.
func (w *Where) Another() *Where { return &Where{Args: w.Args, terms: []string{"true"}} }

// Arg returns the name under which the statement can use the value.
func (w *Where) Arg(value any) string {
	name := fmt.Sprintf("a%d", len(w.Args))
	w.Args[name] = value
	return "@" + name
}

// And requires a term.
func (w *Where) And(term string) { w.terms = append(w.terms, term) }

// Equal requires the value of a column, unless it is empty.
func (w *Where) Equal(column, value string) {
	if value != "" {
		w.And(column + " = " + w.Arg(value))
	}
}

// Among requires one of the values, unless there are none.
func (w *Where) Among(column string, values []string) {
	if len(values) > 0 {
		w.And(column + " = ANY(" + w.Arg(values) + "::text[])")
	}
}

// Between requires a time from since and before until. A zero one is no bound.
func (w *Where) Between(column string, since, until time.Time) {
	if !since.IsZero() {
		w.And(column + " >= " + w.Arg(since) + "::timestamptz")
	}
	if !until.IsZero() {
		w.And(column + " < " + w.Arg(until) + "::timestamptz")
	}
}

func (w *Where) String() string { return strings.Join(w.terms, " AND ") }

// Order returns a sort direction, and the operator that means "after" in it.
func Order(ascending bool) (direction, after string) {
	if ascending {
		return " ASC", " > "
	}
	return " DESC", " < "
}
