package dashboard

import (
	"net/http"
	"slices"

	"github.com/postern/postern/ops"
)

// shown leaves a page empty if its report failed, so that a failure cannot read
// as "nothing found".
func shown[T any](report T, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return report, nil
}

type troubleGroup struct {
	ops.Trouble
	Repairs []repairLink
}

func (d *dashboard) trouble(r *http.Request, _ Access) (any, error) {
	trouble, err := d.Client.Trouble(r.Context())
	groups := make([]troubleGroup, len(trouble))
	for i, t := range trouble {
		groups[i] = troubleGroup{t, repairLinks(t.Filter(), t.Kind, t.Status)}
	}
	return shown(groups, err)
}

func (d *dashboard) findings(r *http.Request, _ Access) (any, error) {
	runs, err := d.Client.Findings(r.Context())
	slices.SortStableFunc(runs, func(a, b ops.CheckRun) int { return len(b.Findings) - len(a.Findings) })
	return shown(runs, err)
}
