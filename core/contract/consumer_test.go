package contract_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
)

type charge struct {
	Cents int64 `json:"cents"`
}

func TestConsumerAppliesTheSchemaButAllowsUnknownFields(t *testing.T) {
	t.Parallel()
	var mux contract.Mux[any]
	contract.Handle(&mux, contract.Define[charge]("Charge", 1).WithSchema(`{
		"required": ["cents"], "additionalProperties": false,
		"properties": {
			"cents": {"type": "integer"},
			"parts": {"additionalProperties": {"required": ["share"]}},
			"by": {"oneOf": [{"$ref": "#/$defs/card"}, {"required": ["iban"], "properties": {"iban": true}, "additionalProperties": false}]}
		},
		"$defs": {"card": {"required": ["card"], "properties": {"card": true}, "unevaluatedProperties": false}}
	}`), func(context.Context, any, core.Event, charge) error { return nil })
	for payload, want := range map[string]string{
		`{"cents": 1, "new": 1}`:                    "",
		`{"cents": 1, "by": {"card": 1, "new": 1}}`: "",
		`{"cents": 1, "by": {"iban": 1, "new": 1}}`: "",
		`{"cents": 1, "by": {"new": 1}}`:            "iban missing",
		`{"cents": 1, "parts": {"a": {}}}`:          "share missing",
		`{"new": 1}`:                                "at #/required (cents missing)",
		`{"cents": null}`:                           "#/properties/cents/type",
	} {
		err := mux.Dispatch(t.Context(), nil, core.Event{Type: "Charge", Payload: []byte(payload)})
		if want == "" {
			assert.NoError(t, err, payload)
			continue
		}
		require.ErrorContains(t, err, want, payload)
		assert.Equal(t, core.KindPermanent, core.Classify(err).Kind)
	}
	assert.ErrorContains(t, mux.Dispatch(t.Context(), nil, core.Event{Type: "Charge", ContentType: "application/protobuf", Payload: []byte{8, 1}}),
		`"application/protobuf"`)
}

func TestJSONIsNeverLabelledAsAnotherFormat(t *testing.T) {
	t.Parallel()
	charged := contract.Define[*charge]("Charge", 1)
	for contentType, want := range map[string]error{
		"":                                nil,
		"Application/JSON; charset=utf-8": nil,
		"application/vnd.shop+json":       nil,
		"application/protobuf":            core.ErrInvalid,
		"application/x-protobuf; a=json":  core.ErrInvalid,
		"text/plain":                      core.ErrInvalid,
	} {
		_, err := charged.Event(&charge{1}, core.Event{ContentType: contentType})
		assert.ErrorIs(t, err, want, contentType)
		assert.ErrorIs(t, contract.Check(charged)(core.Event{Type: "Charge", ContentType: contentType, Payload: []byte(`{}`)}), want, contentType)
	}
}
