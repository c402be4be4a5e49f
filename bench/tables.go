package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
)

// table is a header and its rows.
type table [][]string

// costs are the measures that a meter takes.
var costs = []string{"cpu", "postgres-cpu", "memory", "postgres-memory", "wal"}

func (r row) String() string { return figure(r.Value) + " " + r.Unit }

// targetTable judges each target whose figures are there.
func (f figures) targetTable() table {
	t := table{{"Scenario", "System", "Figure", "Compared with", "Ratio", "Target", "Met"}}
	for _, name := range slices.Sorted(maps.Keys(scenarios)) {
		for _, target := range scenarios[name].targets {
			if line, ok := f.judge(name, target); ok {
				t = append(t, line)
			}
		}
	}
	return t
}

func (f figures) judge(scenario string, t target) ([]string, bool) {
	judged, ok := f.find(path.Join(scenario, t.measure), cmp.Or(t.system, postern))
	if !ok {
		return nil, false
	}
	value, unit, comparison, ratio := judged.Value, " "+judged.Unit, "", ""
	if !t.absolute {
		other, label, ok := f.counterpart(judged, t)
		if !ok {
			return nil, false
		}
		value, unit = judged.Value/other.Value, "x"
		comparison, ratio = fmt.Sprintf("%s: %s", label, figure(other.Value)), figure(value)+unit
	}
	bound, met := "≥ "+figure(t.atLeast), value >= t.atLeast
	if t.atMost != 0 {
		bound, met = "≤ "+figure(t.atMost), value <= t.atMost
	}
	verdict := "NO"
	if met {
		verdict = "yes"
	}
	return []string{judged.Scenario, judged.System, judged.String(), comparison, ratio, bound + unit, verdict}, true
}

func (f figures) counterpart(judged row, t target) (other row, label string, ok bool) {
	switch {
	case t.baseline != "":
		other, ok = f.find(t.baseline, cmp.Or(t.against, judged.System))
		return other, other.Scenario, ok
	case t.against != "":
		other, ok = f.find(judged.Scenario, t.against)
	default:
		other, ok = f.bestPeer(judged.Scenario)
	}
	return other, other.System, ok
}

// figureTable has every figure but the costs, with the systems side by side.
func (f figures) figureTable() table {
	t := table{{"Scenario", "Unit", "postern", "To the best peer", "Others"}}
	for i, r := range f {
		if i > 0 && f[i-1].Scenario == r.Scenario || isCost(r) {
			continue
		}
		var value, ratio string
		if ours, ok := f.find(r.Scenario, postern); ok {
			value = figure(ours.Value)
			if peer, ok := f.bestPeer(r.Scenario); ok && peer.Value > 0 {
				ratio = figure(ours.Value/peer.Value) + "x"
			}
		}
		var others []string
		for _, other := range f.of(r.Scenario) {
			if other.System != postern {
				others = append(others, other.System+" "+figure(other.Value))
			}
		}
		t = append(t, []string{r.Scenario, r.Unit, value, ratio, strings.Join(others, "; ")})
	}
	return t
}

func isCost(r row) bool {
	_, isScenario := scenarios[r.Scenario]
	return !isScenario && slices.Contains(costs, path.Base(r.Scenario))
}

// costTable has what each system spent in the scenarios that pass keep.
func (f figures) costTable(keep func(scenario string) bool) table {
	t := table{{"Scenario", "System", "CPU, µs/event", "PostgreSQL's", "Memory, MB", "PostgreSQL's", "WAL, bytes/event"}}
	for _, r := range f {
		if _, ok := f.find(path.Join(r.Scenario, costs[0]), r.System); !ok || !keep(r.Scenario) {
			continue
		}
		line := []string{r.Scenario, r.System}
		for _, cost := range costs {
			cell := ""
			if spent, ok := f.find(path.Join(r.Scenario, cost), r.System); ok {
				cell = figure(spent.Value)
			}
			line = append(line, cell)
		}
		t = append(t, line)
	}
	return t
}

func printTables(w io.Writer, rows []row) error {
	f := figures(slices.SortedFunc(slices.Values(rows), compareRows))
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, t := range []table{f.costTable(func(string) bool { return true }), f.figureTable(), f.targetTable()} {
		if len(t) == 1 {
			continue
		}
		fmt.Fprintln(out)
		for _, line := range t {
			fmt.Fprintln(out, strings.Join(line, "\t"))
		}
	}
	return out.Flush()
}

func (t table) markdown() string {
	var text strings.Builder
	for _, line := range slices.Insert(slices.Clone(t), 1, slices.Repeat([]string{"---"}, len(t[0]))) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(line, " | "))
	}
	return text.String()
}
