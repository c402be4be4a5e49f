package dashboard

import (
	"net/http"

	"github.com/postern/postern/ops"
)

func (d *dashboard) event(r *http.Request, access Access) (any, error) {
	return shown(d.Client.Show(r.Context(), ops.Lookup{
		ID: r.Form.Get("id"), Kind: ops.Kind(r.Form.Get("kind")), Route: r.Form.Get("route"),
		Consumer: r.Form.Get("consumer"), Source: r.Form.Get("source"), Content: access.Payloads,
	}))
}
