package dashboard

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/postern/postern/ops"
)

const operationsPerPage = 50

type operationsData struct {
	Operations []operationRow
	// Older links to the next page. Latest says that this is the first.
	Older  string
	Latest bool
}

// operationRow is an operation with the links of its subject.
type operationRow struct {
	ops.Operation
	Subject []phraseLink
	// Continue is the command that finishes an unfinished one.
	Continue string
}

type phraseLink struct {
	ops.Phrase
	URL string
}

func (d *dashboard) operationRows(list ...ops.Operation) []operationRow {
	rows := make([]operationRow, len(list))
	for i, op := range list {
		rows[i].Operation = op
		for _, p := range op.Subject() {
			rows[i].Subject = append(rows[i].Subject, phraseLink{p, phraseURL(op, p)})
		}
		if op.Scope.Unfinished {
			rows[i].Continue = d.Client.Command("operations", "continue", strconv.FormatInt(op.ID, 10))
		}
	}
	return rows
}

func phraseURL(op ops.Operation, p ops.Phrase) string {
	f := op.Scope.Filter
	switch p.Field {
	case "id":
		return link("event", "id", p.Value)
	case "route", "consumer":
		return link("search", p.Field, p.Value)
	case "operation":
		return link("operation", "id", p.Value)
	case "aggregate":
		return link("trace", "aggregate", f.AggregateID, "aggregate_type", f.AggregateType, "tenant", f.Tenant)
	case "correlation id":
		return link("trace", "correlation", p.Value)
	}
	return ""
}

func operationNumber(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 {
		return 0, refusal{http.StatusBadRequest, fmt.Sprintf("%.80q is not an operation's number.", text)}
	}
	return n, nil
}

func (d *dashboard) operations(r *http.Request, _ Access) (_ any, err error) {
	var before int64
	if text := r.Form.Get("before"); text != "" {
		if before, err = operationNumber(text); err != nil {
			return nil, err
		}
	}
	list, err := d.Client.OperationsBefore(r.Context(), before, operationsPerPage+1)
	data := operationsData{Latest: before == 0}
	if len(list) > operationsPerPage {
		list = list[:operationsPerPage]
		data.Older = link("operations", "before", strconv.FormatInt(list[len(list)-1].ID, 10))
	}
	data.Operations = d.operationRows(list...)
	return shown(data, err)
}

type operationData struct {
	ops.OperationDetail
	Row operationRow
	// Selection links to the events that the filter has now, in whatever status.
	Selection string
}

func (d *dashboard) operation(r *http.Request, _ Access) (any, error) {
	number, err := operationNumber(r.Form.Get("id"))
	if err != nil {
		return nil, err
	}
	op, err := d.Client.Operation(r.Context(), number)
	data := operationData{OperationDetail: op, Row: d.operationRows(op.Operation)[0]}
	if f := op.Scope.Filter; op.Scope.Changed > int64(len(op.Scope.Events)) && len(op.Scope.Events) > 0 {
		data.Selection = "search?" + encodeFilter(lasting(f, op.Operation)).Encode()
	}
	return shown(data, err)
}

// lasting widens an operation's filter to what its events still match once it has changed them.
func lasting(f ops.Filter, op ops.Operation) ops.Filter {
	f.Statuses, f.ErrorCode, f.Cause, f.Scopes = nil, "", "", nil
	if f.ByDelivery {
		f.ByDelivery, f.Since = false, time.Time{}
	}
	if f.Until.IsZero() || f.Until.After(op.At) {
		f.Until = op.At
	}
	return f
}
