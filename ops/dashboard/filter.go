package dashboard

import (
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

func textParams(f *ops.Filter) map[string]*string {
	return map[string]*string{
		"kind": (*string)(&f.Kind), "route": &f.Route, "consumer": &f.Consumer, "type": &f.Type, "source": &f.Source,
		"topic": &f.Topic, "tenant": &f.Tenant, "aggregate_type": &f.AggregateType, "aggregate": &f.AggregateID,
		"correlation": &f.CorrelationID, "error": &f.ErrorCode,
	}
}

func timeParams(f *ops.Filter) map[string]*time.Time {
	return map[string]*time.Time{"since": &f.Since, "until": &f.Until}
}

func decodeFilter(query url.Values) (ops.Filter, error) {
	given := func(name string) []string {
		return slices.DeleteFunc(slices.Clone(query[name]), func(value string) bool { return value == "" })
	}
	f := ops.Filter{IDs: given("id"), Statuses: given("status")}
	for name, field := range textParams(&f) {
		*field = query.Get(name)
	}
	for name, field := range timeParams(&f) {
		if value := query.Get(name); value != "" {
			var err error
			if *field, err = timetext.ParseTime(value, time.Now()); err != nil {
				return f, refusal{http.StatusBadRequest, capital(name) + ": " + err.Error()}
			}
		}
	}
	return f, nil
}

func encodeFilter(f ops.Filter) url.Values {
	query := url.Values{}
	for _, id := range f.IDs {
		query.Add("id", id)
	}
	for _, status := range f.Statuses {
		query.Add("status", status)
	}
	for name, field := range textParams(&f) {
		if *field != "" {
			query.Set(name, *field)
		}
	}
	for name, field := range timeParams(&f) {
		if !field.IsZero() {
			query.Set(name, field.UTC().Format(time.RFC3339Nano))
		}
	}
	return query
}
