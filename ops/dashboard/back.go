package dashboard

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// back returns the page that a form was reached from: its back parameter, or else the
// referrer. Only a page's name and query are kept, so it cannot lead to another site.
func (d *dashboard) back(r *http.Request, fallback string) string {
	from, err := url.Parse(cmp.Or(r.URL.Query().Get("back"), r.Referer()))
	if err != nil || from.Path == "" {
		return fallback
	}
	name := cmp.Or(from.Path[strings.LastIndex(from.Path, "/")+1:], "overview")
	if d.pages[name] == nil || strings.HasSuffix(r.URL.Path, name) {
		return fallback
	}
	return strings.TrimSuffix(name+"?"+from.Query().Encode(), "?")
}
