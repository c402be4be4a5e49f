package dashboard

import (
	"net/http"
	"slices"

	"github.com/postern/postern/ops"
)

// eventCopy is an event on one route or at one consumer.
type eventCopy struct {
	ops.Detail
	// Repairs leaves out those that a waiting request makes pointless.
	Repairs []repairLink
	Rows    []operationRow
}

func (d *dashboard) event(r *http.Request, access Access) (any, error) {
	details, err := d.Client.Show(r.Context(), ops.Lookup{
		ID: r.Form.Get("id"), Kind: ops.Kind(r.Form.Get("kind")), Route: r.Form.Get("route"),
		Consumer: r.Form.Get("consumer"), Source: r.Form.Get("source"), Content: access.Payloads,
	})
	copies := make([]eventCopy, len(details))
	for i, e := range details {
		repairs := slices.DeleteFunc(repairsOf(e.Event), func(l repairLink) bool {
			return slices.ContainsFunc(e.Requests, func(r ops.Request) bool { return r.Precludes(l.Action) })
		})
		copies[i] = eventCopy{e, repairs, d.operationRows(e.Operations...)}
	}
	return shown(copies, err)
}
