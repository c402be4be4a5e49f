package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	"github.com/postern/postern/ops"
)

// firstProblems is as many as leave the totals in sight.
const firstProblems = 3

type overviewData struct {
	ops.Diagnosis
	// First are the worst problems, and More counts the rest.
	First []problem
	More  int
	// PendingTone and RelayTone colour those tiles.
	PendingTone, RelayTone string
	Hours                  string
	Backlog, Throughput    chart
	Estimated              bool
	// NoHistory says why there are no charts, if there are none.
	NoHistory string
	// Ailing are the consumer instances that are stalled or silent.
	Ailing []ops.Instance
}

func (d *dashboard) overview(r *http.Request, access Access) (any, error) {
	data := overviewData{Hours: cmp.Or(r.Form.Get("hours"), "1")}
	hours, err := strconv.Atoi(data.Hours)
	if err != nil || hours < 1 || hours >= len(d.recent.history) {
		return nil, refusal{http.StatusBadRequest, "hours must be a whole number from 1 to 168."}
	}
	if data.Diagnosis, err = d.diagnose(r); err != nil {
		return nil, err
	}
	history, err := d.recent.history[hours].get(r, keepHistory, func(ctx context.Context) (ops.History, error) {
		return d.Client.History(ctx, data.Status, hours)
	})
	data.headline(access)
	data.Ailing = slices.DeleteFunc(slices.Clone(data.Instances), func(i ops.Instance) bool { return i.State() == ops.StateOK })
	if err != nil { // What is wrong now matters more than the charts.
		_, data.NoHistory = d.explain(r.Context(), err)
		return data, nil
	}
	// The step under way counts as at least a second, or one event would be a spike.
	rate := func(n int64, p ops.Point) float64 { return float64(n) / max(p.End.Sub(p.Start).Seconds(), 1) }
	data.Estimated = history.Estimated
	data.Backlog = newChart(history.Points, measure{"undelivered", func(p ops.Point) float64 { return float64(p.Backlog) }})
	data.Throughput = newChart(history.Points,
		measure{"enqueued", func(p ops.Point) float64 { return rate(p.Enqueued, p) }},
		measure{"published", func(p ops.Point) float64 { return rate(p.Published, p) }})
	return data, nil
}

// headline picks the first problems, and gives each tile the colour of its worst.
func (o *overviewData) headline(access Access) {
	blocked := map[ops.Target]bool{}
	for _, p := range problemsOf(o.Diagnosis, access) {
		if slices.Contains(p.Filter.Statuses, ops.StatusPending) {
			o.PendingTone = cmp.Or(o.PendingTone, p.Tone())
		}
		if p.State == ops.StateUnserved {
			o.RelayTone = cmp.Or(o.RelayTone, p.Tone())
		}
		blocked[p.Target] = blocked[p.Target] || p.State == ops.StateBlocked
		switch {
		case p.State == ops.StateHeld && blocked[p.Target]: // It follows from that.
		case len(o.First) < firstProblems:
			o.First = append(o.First, p)
		default:
			o.More++
		}
	}
}

// Untenanted selects the undelivered events without a tenant.
func (overviewData) Untenanted() ops.Filter {
	return ops.Filter{Kind: ops.Outbox, NoTenant: true, Statuses: ops.UndeliveredStatuses()}
}

// OfTenant selects a tenant's.
func (overviewData) OfTenant(tenant string) ops.Filter {
	return ops.Filter{Kind: ops.Outbox, Tenant: tenant, Statuses: ops.UndeliveredStatuses()}
}

// countCell is a number of events that links to their list.
type countCell struct {
	Filter ops.Filter
	Status string
	N      int64
}

func newCountCell(of ops.Target, counts ops.Counts, status string) countCell {
	return countCell{of.Filter(status), status, counts.Of(status)}
}
