package dashboard

import (
	"context"
	"net/http"
	"slices"
	"time"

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

type findingsData struct {
	At   time.Time
	Runs []ops.CheckRun
}

func (d *dashboard) findings(r *http.Request, _ Access) (any, error) {
	return shown(d.recent.findings.get(r, keepReport, func(ctx context.Context) (findingsData, error) {
		runs, err := d.Client.Findings(ctx)
		slices.SortStableFunc(runs, func(a, b ops.CheckRun) int { return len(b.Findings) - len(a.Findings) })
		return findingsData{time.Now(), runs}, err
	}))
}
