package main

import (
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func init() {
	trace := func(query func(string) ops.TraceQuery) func(*run, *ops.Client, string) {
		return func(r *run, c *ops.Client, value string) {
			_, err := ops.Trace(r.ctx, query(value), c)
			r.must(err)
		}
	}
	byAggregate := trace(func(id string) ops.TraceQuery { return ops.TraceQuery{AggregateID: id} })
	for name, s := range map[string]search{
		"trace-event":       {"id", trace(func(id string) ops.TraceQuery { return ops.TraceQuery{EventID: id} })},
		"trace-correlation": {"correlation_id", trace(func(id string) ops.TraceQuery { return ops.TraceQuery{CorrelationID: id} })},
		"trace-aggregate":   {"aggregate_id", byAggregate},
		"trace-busy":        {"'busy'", byAggregate},
		"show": {"id", func(r *run, c *ops.Client, id string) {
			_, err := c.Show(r.ctx, ops.Lookup{ID: id})
			r.must(err)
		}},
	} {
		register(scenario{name: "search/" + name, systems: systems{postern: s.measure}, targets: []target{{absolute: true, atMost: 100}}})
	}
}

// search looks an event up by one of its columns.
type search struct {
	column string
	find   func(r *run, c *ops.Client, value string)
}

// measure reports the median time for events from all over the aged log.
func (s search) measure(r *run) {
	url := r.agedLog()
	c := opsClient(r, url)
	r.reportMedian(func(share float64) func() {
		value := testenv.Value[string](r, url, `SELECT `+s.column+` FROM postern.outbox WHERE position >= (
			SELECT min(position) + ((max(position) - min(position)) * $1::float8)::bigint FROM postern.outbox) ORDER BY position LIMIT 1`, share)
		return func() { s.find(r, c, value) }
	})
}
