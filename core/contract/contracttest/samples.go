package contracttest

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/core"
)

// sample is an entry of a file. Its names are those of a CloudEvent.
type sample struct {
	Type    string          `json:"type"`
	Version int             `json:"eventversion"`
	Data    json.RawMessage `json:"data"`
}

// Save writes the type, version and payload of each event to a JSON file, and
// creates its directory. The same events give the same bytes.
func Save(t testing.TB, file string, events ...core.Event) {
	t.Helper()
	samples := make([]sample, len(events))
	for i, e := range events {
		samples[i] = sample{e.Type, cmp.Or(e.Version, 1), e.Payload}
	}
	content, err := json.MarshalIndent(samples, "", "  ")
	if err == nil {
		err = os.MkdirAll(filepath.Dir(file), 0o750)
	}
	if err == nil {
		err = os.WriteFile(file, append(content, '\n'), 0o600)
	}
	if err != nil {
		t.Fatalf("save samples: %v", err)
	}
}

// Load reads the events of a file in the form that [Save] writes: a JSON array
// of objects with "type", "eventversion" (by default 1) and "data".
func Load(t testing.TB, file string) []core.Event {
	t.Helper()
	var samples []sample
	content, err := os.ReadFile(filepath.Clean(file))
	if err == nil {
		err = json.Unmarshal(content, &samples)
	}
	if err != nil {
		t.Fatalf("load samples from %s: %v", file, err)
	}
	events := make([]core.Event, len(samples))
	for i, s := range samples {
		events[i] = core.Event{Type: s.Type, Version: cmp.Or(s.Version, 1), Payload: s.Data}
	}
	return events
}
