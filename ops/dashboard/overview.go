package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/postern/postern/ops"
)

type overviewData struct {
	ops.Status
	// Total sums the routes' events and the consumers' parked messages.
	Total               ops.Counts
	Hours               string
	Backlog, Throughput chart
	Estimated           bool
	// Ailing are the consumer instances that are stalled or silent.
	Ailing []ops.Instance
}

func (d *dashboard) overview(r *http.Request, _ Access) (any, error) {
	data := overviewData{Hours: cmp.Or(r.Form.Get("hours"), "1")}
	hours, err := strconv.Atoi(data.Hours)
	if err != nil {
		return nil, refusal{http.StatusBadRequest, "hours must be a whole number."}
	}
	if data.Status, err = d.Client.Status(r.Context()); err != nil {
		return nil, err
	}
	history, err := d.Client.History(r.Context(), data.Status, hours)
	if err != nil {
		return nil, err
	}
	for _, route := range data.Routes {
		data.add(route.Counts)
	}
	for _, consumer := range data.Consumers {
		data.add(consumer.Counts)
	}
	data.Ailing = slices.DeleteFunc(slices.Clone(data.Instances), func(i ops.Instance) bool { return i.State() == ops.StateOK })
	// The step under way counts as at least a second, or one event would be a spike.
	rate := func(n int64, p ops.Point) float64 { return float64(n) / max(p.End.Sub(p.Start).Seconds(), 1) }
	data.Estimated = history.Estimated
	data.Backlog = newChart(history.Points, measure{"undelivered", func(p ops.Point) float64 { return float64(p.Backlog) }})
	data.Throughput = newChart(history.Points,
		measure{"enqueued", func(p ops.Point) float64 { return rate(p.Enqueued, p) }},
		measure{"published", func(p ops.Point) float64 { return rate(p.Published, p) }})
	return data, nil
}

func (o *overviewData) add(c ops.Counts) {
	o.Total.Pending += c.Pending
	o.Total.Failed += c.Failed
	o.Total.Dead += c.Dead
	o.Total.Held += c.Held
	o.Total.OldestPending = max(o.Total.OldestPending, c.OldestPending)
}

// countCell is a number of events that links to their list.
type countCell struct {
	URL, Status string
	N           int64
}

func newCountCell(search, status string, n int64) countCell {
	return countCell{search + "&status=" + status, status, n}
}
