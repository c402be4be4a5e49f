package dashboard

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

// param is a field of a filter, as addresses and the search form have it.
type param[T any] struct {
	Name, Label string
	Value       *T
}

// textParams begins with the commonParams that the form always shows.
func textParams(f *ops.Filter) []param[string] {
	return []param[string]{
		{"aggregate", "Aggregate", &f.AggregateID}, {"tenant", "Tenant", &f.Tenant}, {"route", "Route", &f.Route},
		{"consumer", "Consumer", &f.Consumer}, {"type", "Type", &f.Type}, {"error", "Error code", &f.ErrorCode},
		{"correlation", "Correlation id", &f.CorrelationID}, {"aggregate_type", "Aggregate type", &f.AggregateType},
		{"topic", "Topic", &f.Topic}, {"source", "Source", &f.Source}, {"cause", "Cause's fingerprint", &f.Cause},
	}
}

const commonParams = 6

func flagParams(f *ops.Filter) []param[bool] {
	return []param[bool]{
		{"no_tenant", "without a tenant", &f.NoTenant}, {"no_aggregate_type", "without an aggregate type", &f.NoAggregateType},
	}
}

// timesData says how a filter's times were read.
type timesData struct {
	timetext.Span
	ByDelivery bool
}

func decodeFilter(query url.Values) (ops.Filter, timesData, error) {
	given := func(name string) []string {
		return slices.DeleteFunc(slices.Clone(query[name]), func(value string) bool { return value == "" })
	}
	f := ops.Filter{Kind: ops.Kind(strings.ToLower(strings.TrimSpace(query.Get("kind")))), IDs: given("id"), Statuses: given("status")}
	for i, status := range f.Statuses {
		f.Statuses[i] = strings.ToUpper(strings.TrimSpace(status))
	}
	for _, p := range textParams(&f) {
		*p.Value = query.Get(p.Name)
	}
	for _, p := range flagParams(&f) {
		*p.Value = query.Get(p.Name) != ""
	}
	f.ByDelivery = query.Get("by_delivery") != ""
	span, err := timetext.ParseSpan(strings.TrimSpace(query.Get("since")), strings.TrimSpace(query.Get("until")), time.Now())
	if err != nil {
		return f, timesData{}, refusal{http.StatusBadRequest, err.Error()}
	}
	f.Since, f.Until = span.Since, span.Until
	return f, timesData{span, f.ByDelivery}, nil
}

// encodeFilter keeps times to the microsecond, as the database does.
func encodeFilter(f ops.Filter) url.Values { return filterValues(f, "2006-01-02T15:04:05.999999Z") }

// describeFilter is encodeFilter for people to read.
func describeFilter(f ops.Filter) url.Values { return filterValues(f, time.DateTime+" UTC") }

func filterValues(f ops.Filter, timeLayout string) url.Values {
	query := url.Values{}
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				query.Add(name, value)
			}
		}
	}
	add("kind", string(f.Kind))
	add("id", f.IDs...)
	add("status", f.Statuses...)
	for _, p := range textParams(&f) {
		add(p.Name, *p.Value)
	}
	for _, p := range append(flagParams(&f), param[bool]{Name: "by_delivery", Value: &f.ByDelivery}) {
		if *p.Value {
			add(p.Name, "yes")
		}
	}
	for name, t := range map[string]time.Time{"since": f.Since, "until": f.Until} {
		if !t.IsZero() {
			add(name, t.UTC().Format(timeLayout))
		}
	}
	return query
}

// Get returns the value, which a template's conditions would take for a pointer.
func (p param[T]) Get() T { return *p.Value }
