package dashboard

import (
	"maps"
	"net/http"
	"strings"

	"github.com/postern/postern/ops"
)

type traceData struct {
	Subject   string
	Steps     []traceStep
	Truncated bool
	Unread    []string
	// Tenants are offered if several have the subject. Then there are no steps until one, or all, are chosen.
	Tenants []tenantLink
	// Chosen is the tenant that narrows the trace, and its URL that of the trace without.
	Chosen *tenantLink
	// All links to the trace of all Tenants together.
	All  string
	Near []ops.TraceQuery
}

type traceStep struct {
	ops.Step
	// Elapsed is the time since the first step.
	Elapsed ops.Age
	// Local is true if the event's own page can show it.
	Local bool
}

// tenantLink has no Name for the events without a tenant.
type tenantLink struct{ Name, URL string }

func (d *dashboard) trace(r *http.Request, _ Access) (any, error) {
	q := ops.TraceQuery{
		Text: strings.TrimSpace(r.Form.Get("q")), EventID: r.Form.Get("id"), CorrelationID: r.Form.Get("correlation"),
		AggregateID: r.Form.Get("aggregate"), AggregateType: r.Form.Get("aggregate_type"),
		Tenant: r.Form.Get("tenant"), NoTenant: r.Form.Has("no_tenant"),
	}
	data := &traceData{Subject: q.String()}
	if data.Subject == "" {
		return data, nil
	}
	// with links to the same trace for another choice of tenant.
	with := func(name, value string) string {
		query := maps.Clone(r.Form)
		maps.DeleteFunc(query, func(name string, _ []string) bool { return strings.Contains(name, "tenant") })
		if name != "" {
			query.Set(name, value)
		}
		return "trace?" + query.Encode()
	}
	if q.Tenant != "" || q.NoTenant {
		data.Chosen = &tenantLink{q.Tenant, with("", "")}
	}
	timeline, err := ops.Trace(r.Context(), q, append([]*ops.Client{d.Client}, d.Others...)...)
	data.Unread = timeline.Unread
	for _, name := range timeline.Tenants {
		if name == "" {
			data.Tenants = append(data.Tenants, tenantLink{URL: with("no_tenant", "true")})
		} else {
			data.Tenants = append(data.Tenants, tenantLink{name, with("tenant", name)})
		}
	}
	if data.Tenants != nil && !r.Form.Has("all_tenants") {
		data.All = with("all_tenants", "true")
		return data, err
	}
	data.Truncated, data.Near = timeline.Truncated, timeline.Near
	for _, step := range timeline.Steps {
		data.Steps = append(data.Steps, traceStep{step, ops.Age(step.At.Sub(timeline.Steps[0].At)), step.Database == d.Client.Name()})
	}
	return data, err
}
