package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/postern/postern/ops"
)

type traceData struct {
	Subject   string
	Steps     []traceStep
	Truncated bool
}

type traceStep struct {
	ops.Step
	// Elapsed is the time since the first step.
	Elapsed ops.Age
	// Local is true if the event's own page can show it.
	Local bool
}

func (d *dashboard) trace(r *http.Request, _ Access) (any, error) {
	exact := ops.TraceQuery{
		EventID: r.Form.Get("id"), CorrelationID: r.Form.Get("correlation"),
		AggregateID: r.Form.Get("aggregate"), AggregateType: r.Form.Get("aggregate_type"), Tenant: r.Form.Get("tenant"),
	}
	data := &traceData{Subject: cmp.Or(exact.EventID, exact.AggregateID, exact.CorrelationID)}
	queries := []ops.TraceQuery{exact}
	if data.Subject == "" {
		data.Subject = strings.TrimSpace(r.Form.Get("q"))
		queries = readingsOf(data.Subject)
	}
	if data.Subject == "" {
		return data, nil
	}
	for _, query := range queries {
		timeline, err := ops.Trace(r.Context(), query, append([]*ops.Client{d.Client}, d.Others...)...)
		if errors.Is(err, ops.ErrNotFound) {
			continue
		}
		data.Truncated = timeline.Truncated
		for _, step := range timeline.Steps {
			data.Steps = append(data.Steps, traceStep{step, ops.Age(step.At.Sub(timeline.Steps[0].At)), step.Database == d.Client.Name()})
		}
		return data, err
	}
	return data, refusal{http.StatusNotFound, fmt.Sprintf("No event matches %.300q. Retention may have removed it.", data.Subject)}
}

// readingsOf lists what a typed id may mean, in the order to try. Pages show an
// aggregate as TYPE/id, so that is one reading.
func readingsOf(typed string) []ops.TraceQuery {
	queries := []ops.TraceQuery{{EventID: typed}, {AggregateID: typed}, {CorrelationID: typed}}
	if kind, id, _ := strings.Cut(typed, "/"); id != "" {
		queries = append(queries, ops.TraceQuery{AggregateType: kind, AggregateID: id})
	}
	return queries
}
