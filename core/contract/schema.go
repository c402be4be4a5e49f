package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

const (
	schemaURL = "postern:///schema.json"
	// maxViolations is how many broken rules one error names.
	maxViolations = 5
)

type schema struct {
	compiled *jsonschema.Schema
	// ofUnknown are the places of its rules for unknown fields.
	ofUnknown []string
	// properties are the fields that it names, at any depth.
	properties map[string]bool
}

// noLoader replaces the validator's default loader, which reads local files.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("other documents are never loaded; move it under $defs")
}

func compileSchema(source string) (*schema, error) {
	text, err := document([]byte(source))
	if err != nil {
		return nil, errors.New("it is empty, null or not valid UTF-8")
	}
	parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.AssertFormat()
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(schemaURL, parsed); err != nil {
		return nil, err
	}
	s := &schema{properties: map[string]bool{}}
	s.findFields(schemaURL+"#", parsed)
	s.compiled, err = compiler.Compile(schemaURL)
	return s, err
}

// unknownFields says whether a payload may have fields that its schema forbids.
type unknownFields bool

const (
	refuseUnknown unknownFields = false
	allowUnknown  unknownFields = true
)

func (s *schema) validate(payload []byte, unknown unknownFields) (err error) {
	defer func() {
		// The validator dereferences nil for an exponent that math/big refuses.
		if recover() != nil {
			err = errors.New("the payload cannot be validated; a number in it may be out of range")
		}
	}()
	payload, err = document(payload)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(payload))
	if err != nil {
		// Unmarshal says where, also for text that ends early or late.
		return withoutValues(json.Unmarshal(payload, new(json.RawMessage)))
	}
	err = s.compiled.Validate(value)
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		if unknown == allowUnknown && !s.dropUnknown(invalid) {
			return nil
		}
		broken := violations(nil, invalid)
		slices.Sort(broken)
		return fmt.Errorf("the payload breaks its schema at %s", strings.Join(broken, ", "))
	}
	return err
}

// violations names broken rules by their place in the schema. The validator's
// own messages quote the payload, and a place in the payload may be a map's key.
func violations(found []string, e *jsonschema.ValidationError) []string {
	for _, cause := range e.Causes {
		found = violations(found, cause)
	}
	if len(e.Causes) > 0 || len(found) == maxViolations {
		return found
	}
	rule := strings.Join(append([]string{strings.TrimPrefix(e.SchemaURL, schemaURL)}, e.ErrorKind.KeywordPath()...), "/")
	switch k := e.ErrorKind.(type) {
	case *kind.Required:
		rule += fmt.Sprintf(" (%s missing)", strings.Join(k.Missing, ", "))
	case *kind.Type:
		rule += fmt.Sprintf(" (got %s, want %s)", k.Got, strings.Join(k.Want, " or "))
	}
	if slices.Contains(found, rule) {
		return found
	}
	return append(found, rule)
}
