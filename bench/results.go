package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// row is one figure in results.json.
type row struct {
	Scenario string  `json:"scenario"`
	System   string  `json:"system"`
	Value    float64 `json:"value"`
	Unit     string  `json:"unit"`
}

func compareRows(a, b row) int {
	return cmp.Or(strings.Compare(a.Scenario, b.Scenario), compareSystems(a.System, b.System))
}

// medians returns one row for each scenario and system, sorted.
func medians(samples []row) []row {
	groups := map[row][]float64{}
	for _, s := range samples {
		key := row{Scenario: s.Scenario, System: s.System, Unit: s.Unit}
		groups[key] = append(groups[key], s.Value)
	}
	var rows []row
	for r, values := range groups {
		slices.Sort(values)
		r.Value = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
		rows = append(rows, r)
	}
	slices.SortFunc(rows, compareRows)
	return rows
}

func readResults(file string) ([]row, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var rows []row
	if err := json.Unmarshal(data, &rows); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return rows, nil
}

// mergeResults replaces the file's rows of the same scenario and system.
func mergeResults(file string, rows []row) error {
	old, err := readResults(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	merged := append(append([]row{}, rows...), old...)
	slices.SortStableFunc(merged, compareRows)
	merged = slices.CompactFunc(merged, func(a, b row) bool { return compareRows(a, b) == 0 })
	data, err := json.MarshalIndent(merged, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, append(data, '\n'), 0o644)
}

func printTable(w io.Writer, rows []row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSCENARIO\tSYSTEM\tVALUE\tUNIT")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", r.Scenario, r.System, figure(r.Value), r.Unit)
	}
	return table.Flush()
}

// figure gives three significant digits, which is all that a run can tell.
func figure(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	s := strconv.FormatFloat(v, 'f', -1, 64)
	if math.Abs(v) >= 1000 {
		for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
			s = s[:i] + "," + s[i:]
		}
	}
	return s
}
