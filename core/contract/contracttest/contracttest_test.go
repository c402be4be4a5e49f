package contracttest_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/core/contract/contracttest"
)

type order struct {
	ID    string  `json:"id"`
	Note  string  `json:"note,omitempty"`
	Gift  *string `json:"gift"`
	Lines []struct {
		SKU string `json:"sku"`
	} `json:"lines"`
}

func consumer() *contract.Mux[core.Tx] {
	var mux contract.Mux[core.Tx]
	placed := contract.Define[order]("OrderPlaced", 2)
	contract.Handle(&mux, placed, func(context.Context, core.Tx, core.Event, order) error { panic("a handler was called") })
	contract.Upgrade(&mux, contract.Define[string]("OrderPlaced", 1), placed, func(id string) (order, error) {
		if id == "" {
			return order{}, errors.New("no id")
		}
		return order{ID: id}, nil
	})
	return &mux
}

type report struct {
	testing.TB
	errors []string
}

func (r *report) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestCheckReportsWhatWouldBreakTheConsumer(t *testing.T) {
	for _, tt := range []struct {
		name, kind    string
		version       int
		payload, want string
	}{
		{"extra and optional fields", "OrderPlaced", 2, `{"ID":"1","new":true}`, ""},
		{"an old version", "OrderPlaced", 1, `"1"`, ""},
		{"a failing upgrade", "OrderPlaced", 1, `""`, "no id"},
		{"a new version", "OrderPlaced", 3, `{"id":"1"}`, "version 3 is not registered"},
		{"a changed type", "OrderPlaced", 2, `{"id":1}`, `field "id"`},
		{"a renamed field", "OrderPlaced", 2, `{"orderId":"1"}`, "lacks: .id"},
		{"a renamed inner field", "OrderPlaced", 2, `{"id":"1","lines":[{"code":"a"}]}`, "lacks: .lines[].sku"},
		{"a misspelled type", "OrderPlased", 2, `{"id":"1"}`, `no sample has the registered type "OrderPlaced"`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			r := &report{TB: t}
			contracttest.Check(r, consumer(), core.Event{Type: tt.kind, Version: tt.version, Payload: []byte(tt.payload)})
			if tt.want == "" {
				assert.Empty(t, r.errors)
				return
			}
			require.Len(t, r.errors, 1)
			assert.Contains(t, r.errors[0], tt.want)
		})
	}
}

func TestSamplesSurviveTheirFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "samples", "orders.json")
	contracttest.Save(t, file,
		core.Event{Type: "OrderPlaced", Version: 2, Payload: []byte(`{"id":"1","big":9007199254740993}`)},
		core.Event{Type: "OrderShipped", Payload: []byte(`{}`)})
	samples := contracttest.Load(t, file)
	require.Len(t, samples, 2)
	assert.Equal(t, []int{2, 1}, []int{samples[0].Version, samples[1].Version})
	assert.Contains(t, string(samples[0].Payload), "9007199254740993")
	contracttest.Check(t, consumer(), samples...)
}
