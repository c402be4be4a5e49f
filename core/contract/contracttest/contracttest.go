// Package contracttest checks a consumer against a producer's sample events, in
// an ordinary test with no database or broker.
//
// The producer's tests write samples with [Save], and its repository keeps the
// files. A consumer's tests read a copy with [Load] and pass it to [Check].
package contracttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
)

// Check fails t unless the consumer understands the samples. It calls no
// handler, and ignores samples of types that the consumer has not registered.
// It reports:
//
//   - a sample that would be parked: its version is unknown, its payload does not
//     decode, or its upgrade fails;
//   - a field that the consumer reads and a sample lacks, as after a rename,
//     unless the field is a pointer, slice or map, or is tagged omitempty or
//     omitzero;
//   - a registered type without any sample, which may be misspelled.
func Check[Tx any](t testing.TB, consumer *contract.Mux[Tx], samples ...core.Event) {
	t.Helper()
	for i, sample := range samples {
		if err := understand(consumer, sample); err != nil {
			t.Errorf("sample %d (%q): %v", i+1, sample.Type, err)
		}
	}
	if len(consumer.Types()) == 0 {
		t.Errorf("the consumer has registered no type")
	}
	for _, name := range consumer.Types() {
		if !slices.ContainsFunc(samples, core.Type(name)) {
			t.Errorf("no sample has the registered type %q", name)
		}
	}
}

func understand[Tx any](consumer *contract.Mux[Tx], sample core.Event) error {
	payload, err := consumer.Try(sample)
	if core.IsSkip(err) {
		return nil
	} else if err != nil {
		return err
	}
	// Encoding the consumer's struct again shows which fields it counts on.
	again, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	var read, sent any
	if err := errors.Join(json.Unmarshal(again, &read), json.Unmarshal(sample.Payload, &sent)); err != nil {
		return err
	}
	if missing := missingFields("", read, sent); len(missing) > 0 {
		slices.Sort(missing)
		return fmt.Errorf("the consumer reads fields that the sample lacks: %s", strings.Join(slices.Compact(missing), ", "))
	}
	return nil
}

func missingFields(path string, read, sent any) (missing []string) {
	switch read := read.(type) {
	case map[string]any:
		object, _ := sent.(map[string]any)
		for name, value := range read {
			if field, ok := lookUp(object, name); ok {
				missing = append(missing, missingFields(path+"."+name, value, field)...)
			} else if value != nil {
				missing = append(missing, path+"."+name)
			}
		}
	case []any:
		list, _ := sent.([]any)
		for i := range min(len(read), len(list)) {
			missing = append(missing, missingFields(path+"[]", read[i], list[i])...)
		}
	}
	return missing
}

// lookUp prefers the exact name to another letter case, as decoding does.
func lookUp(object map[string]any, name string) (any, bool) {
	if value, ok := object[name]; ok {
		return value, true
	}
	for other, value := range object {
		if strings.EqualFold(other, name) {
			return value, true
		}
	}
	return nil, false
}
