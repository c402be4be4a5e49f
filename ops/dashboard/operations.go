package dashboard

import "net/http"

func (d *dashboard) operations(r *http.Request, _ Access) (any, error) {
	return shown(d.Client.Operations(r.Context(), 100))
}
