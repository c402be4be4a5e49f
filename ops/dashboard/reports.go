package dashboard

import (
	"context"
	"net/http"
	"regexp"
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

// quotedCommand matches a command line between backticks. Its quoted words may hold more of them.
var quotedCommand = regexp.MustCompile("`(postern (?:[^`'\\\\]|\\\\.|'[^']*')*)`")

// phrase is a part of a finding's next step.
type phrase struct {
	Text    string
	Command bool
}

// splitCommands sets commands apart, so that each can be copied whole and without its backticks.
func splitCommands(text string) (phrases []phrase) {
	end := 0
	for _, at := range quotedCommand.FindAllStringSubmatchIndex(text, -1) {
		phrases, end = append(phrases, phrase{text[end:at[0]], false}, phrase{text[at[2]:at[3]], true}), at[1]
	}
	return append(phrases, phrase{text[end:], false})
}
