package dashboard

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/ops"
)

type searchData struct {
	// Form is the search as it was typed.
	Form     url.Values
	Statuses []string
	Searched bool
	Events   []ops.Event
	// Older links to the next page.
	Older   string
	Repairs []repairLink
}

func (d *dashboard) search(r *http.Request, _ Access) (any, error) {
	data := &searchData{Form: r.Form}
	for _, kind := range []ops.Kind{ops.Outbox, ops.Inbox, ops.Workflow} {
		data.Statuses = append(data.Statuses, kind.Statuses()...)
	}
	data.Statuses = slices.Compact(slices.Sorted(slices.Values(data.Statuses)))
	for name, values := range r.Form {
		for i, value := range values {
			if values[i] = strings.TrimSpace(value); name == "status" {
				values[i] = strings.ToUpper(values[i])
			}
		}
	}
	f, err := decodeFilter(r.Form)
	if err != nil {
		return data, err
	}
	listing, err := d.Client.List(r.Context(), f, ops.Page{After: r.Form.Get("after")})
	if err != nil {
		return data, err
	}
	data.Searched, data.Events = true, listing.Events
	if len(f.Statuses) == 1 && len(listing.Events) > 0 {
		data.Repairs = repairLinks(f, listing.Events[0].Kind, f.Statuses[0])
	}
	if listing.Next != "" {
		query := encodeFilter(f)
		query.Set("after", listing.Next)
		data.Older = "search?" + query.Encode()
	}
	return data, nil
}
