package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The report replaces what a page has between these lines.
const (
	reportStart = "<!-- From here to the next mark, written by `go run . -report` in bench/. -->\n"
	reportEnd   = "<!-- End of the report. -->\n"
)

// headlines are the scenarios in the chart and the table of costs.
var headlines = []string{"pipeline", "life", "drain-null", "drain-kfake", "drain-kafka", "enqueue", "latency"}

// writeReport puts the results into the page, and their chart beside it.
func writeReport(results, page string) error {
	rows, err := readResults(results)
	if err != nil {
		return err
	}
	f := figures(slices.SortedFunc(slices.Values(rows), compareRows))
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(old), reportStart)
	_, after, found := strings.Cut(rest, reportEnd)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", page, reportStart, reportEnd)
	}
	chart := strings.TrimSuffix(page, ".md") + ".svg"
	if err := os.WriteFile(chart, []byte(f.chart(headlines)), 0o644); err != nil {
		return err
	}
	report := fmt.Sprintf("\n![Postern and its peers](%s)\n\n## Targets\n\n%s\n## All figures\n\n%s\n## Processor time and memory\n\n%s\n",
		filepath.Base(chart), f.targetTable().markdown(), f.figureTable().markdown(),
		f.costTable(func(s string) bool { return slices.Contains(headlines, s) }).markdown())
	return os.WriteFile(page, []byte(before+reportStart+report+reportEnd+after), 0o644)
}
