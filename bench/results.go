package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

// figures is a sorted list of rows.
type figures []row

func (f figures) of(scenario string) figures {
	return slices.DeleteFunc(slices.Clone(f), func(r row) bool { return r.Scenario != scenario })
}

func (f figures) find(scenario, system string) (row, bool) {
	i, ok := slices.BinarySearchFunc(f, row{Scenario: scenario, System: system}, compareRows)
	if !ok {
		return row{}, false
	}
	return f[i], true
}

// bestPeer leaves out the bare client, which is a ceiling rather than a rival, and the
// hand-written batch, which does another job than the system "postern" does.
func (f figures) bestPeer(scenario string) (row, bool) {
	peers := slices.DeleteFunc(f.of(scenario), func(r row) bool {
		return ours(r.System) || r.System == bareClient || r.System == handWrittenBatch
	})
	if len(peers) == 0 {
		return row{}, false
	}
	byValue := func(a, b row) int { return cmp.Compare(a.Value, b.Value) }
	if strings.HasSuffix(peers[0].Unit, "/s") {
		return slices.MaxFunc(peers, byValue), true
	}
	return slices.MinFunc(peers, byValue), true
}
