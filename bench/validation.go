package main

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
)

const validationSchema = `{
	"type": "object", "required": ["id", "lines"],
	"properties": {
		"id": {"type": "string", "format": "uuid"},
		"lines": {"type": "array", "minItems": 1, "items": {
			"type": "object", "required": ["sku", "quantity", "cents"],
			"properties": {
				"sku": {"type": "string", "pattern": "^SKU-[0-9]+$"},
				"quantity": {"type": "integer", "minimum": 1},
				"cents": {"type": "integer", "minimum": 0}}}}}}`

type validationQuote struct {
	ID    string           `json:"id"`
	Lines []validationLine `json:"lines"`
}

type validationLine struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
	Cents    int64  `json:"cents"`
}

// One goroutine turns a struct into a validated event of about 500 bytes or
// 100 kB, with no database. "bare-validator" encodes it and calls the same
// validator directly; "postern-no-schema" shows the cost without a schema.
func init() {
	for name, shape := range map[string]struct{ lines, events int }{
		"schema-validation":       {10, 15_000},
		"schema-validation/100kB": {2200, 80},
	} {
		quote := validationQuote{ID: idPrefix + "000000000001"}
		for i := range shape.lines {
			quote.Lines = append(quote.Lines, validationLine{"SKU-" + strconv.Itoa(10_000+i), 1 + i%9, int64(1999 + i)})
		}
		load := func(r *run, encode func() error) {
			n := r.size(shape.events)
			r.timed(n, func() {
				for range n {
					r.must(encode())
				}
			})
		}
		typed := func(t contract.Type[validationQuote]) func() error {
			return func() error {
				_, err := t.Event(quote, core.Event{})
				return err
			}
		}
		accepted := contract.Define[validationQuote]("QuoteAccepted", 1)
		register(scenario{name: name, systems: systems{
			postern:             func(r *run) { load(r, typed(accepted.WithSchema(validationSchema))) },
			"postern-no-schema": func(r *run) { load(r, typed(accepted)) },
			"bare-validator":    func(r *run) { load(r, validationByHand(r, quote)) },
		}})
	}
}

func validationByHand(r *run, quote validationQuote) func() error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(validationSchema))
	r.must(err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	r.must(compiler.AddResource("quote.json", document))
	schema, err := compiler.Compile("quote.json")
	r.must(err)
	return func() error {
		payload, err := json.Marshal(quote)
		r.must(err)
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(payload))
		r.must(err)
		return schema.Validate(value)
	}
}
