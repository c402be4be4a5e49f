package contract

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

var pointerToken = strings.NewReplacer("~", "~0", "/", "~1")

// findFields notes the fields that objects name, and the subschemas that judge the
// others. An object that names none is a map, whose values are not unknown fields.
func (s *schema) findFields(place string, node any) {
	switch node := node.(type) {
	case map[string]any:
		named, _ := node["properties"].(map[string]any)
		for name := range named {
			s.properties[name] = true
		}
		for key, child := range node {
			at := place + "/" + pointerToken.Replace(key)
			if key == "unevaluatedProperties" || key == "additionalProperties" && named != nil {
				s.ofUnknown = append(s.ofUnknown, at+"/")
			} else {
				s.findFields(at, child)
			}
		}
	case []any:
		for i, child := range node {
			s.findFields(place+"/"+strconv.Itoa(i), child)
		}
	}
}

// dropUnknown takes out the causes that are only about unknown fields, and reports
// whether e still stands.
func (s *schema) dropUnknown(e *jsonschema.ValidationError) (stands bool) {
	place, _ := url.PathUnescape(e.SchemaURL + "/") // The validator escaped it.
	if slices.ContainsFunc(s.ofUnknown, func(rule string) bool { return strings.HasPrefix(place, rule) }) {
		return false
	}
	causes := len(e.Causes)
	e.Causes = slices.DeleteFunc(e.Causes, func(cause *jsonschema.ValidationError) bool { return !s.dropUnknown(cause) })
	switch e.ErrorKind.(type) {
	case *kind.AdditionalProperties:
		return false
	case *kind.AnyOf, *kind.OneOf, *kind.Contains: // One alternative is enough.
		return len(e.Causes) == causes
	}
	return causes == 0 || len(e.Causes) > 0
}
