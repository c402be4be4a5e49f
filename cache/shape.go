package cache

import (
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// shapeOf hashes all that decides what a type's JSON holds and means. Two types
// may differ in shape needlessly, which costs only a miss. It refuses a type
// that holds a struct of which JSON would keep nothing.
func shapeOf(t reflect.Type) (string, error) {
	var s shape
	err := s.add(t, false)
	sum := sha256.Sum256(s.text)
	return hex.EncodeToString(sum[:8]), err
}

type shape struct {
	text []byte
	seen []visit
}

// visit is a type, and whether it lies within one that encodes itself.
type visit struct {
	reflect.Type
	custom bool
}

func (s *shape) add(t reflect.Type, custom bool) error {
	if i := slices.Index(s.seen, visit{t, custom}); i >= 0 {
		s.text = fmt.Appendf(s.text, "#%d;", i)
		return nil
	}
	s.seen = append(s.seen, visit{t, custom})
	s.text = fmt.Appendf(s.text, "%s(", t.Kind())
	defer func() { s.text = append(s.text, ')') }()

	// A struct's name says nothing of its JSON, but a number's may be its unit.
	if encodesItself(t) || t.Kind() != reflect.Struct {
		s.text = fmt.Appendf(s.text, "%s.%s;", t.PkgPath(), t.Name())
	}
	custom = custom || encodesItself(t)
	switch t.Kind() {
	case reflect.Struct:
		return s.addFields(t, custom)
	case reflect.Map:
		if err := s.add(t.Key(), custom); err != nil {
			return err
		}
	case reflect.Array:
		s.text = fmt.Appendf(s.text, "%d;", t.Len())
	case reflect.Pointer, reflect.Slice:
	default:
		return nil
	}
	return s.add(t.Elem(), custom)
}

func (s *shape) addFields(t reflect.Type, custom bool) error {
	var kept bool
	var lost string
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		switch {
		case custom: // Its methods may encode any field.
		case tag == "-":
			continue
		case !field.IsExported() && !embedsStruct(field):
			if field.Name != "_" && field.Type.Size() > 0 {
				lost = field.Name
			}
			continue
		}
		kept = true
		s.text = fmt.Appendf(s.text, "%s %t %q ", field.Name, field.Anonymous, tag)
		if err := s.add(field.Type, custom); err != nil {
			return err
		}
	}
	// What a lock or a generated protobuf message hides is not data.
	_, generated := reflect.PointerTo(t).MethodByName("ProtoReflect")
	if kept || lost == "" || generated || t.PkgPath() == "sync" {
		return nil
	}
	return fmt.Errorf("JSON would keep nothing of %s, whose fields, such as %s, are unexported; "+
		"export them, give the type MarshalJSON and UnmarshalJSON, or tag the field that holds it `json:\"-\"`", t, lost)
}

func encodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func embedsStruct(field reflect.StructField) bool {
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return field.Anonymous && t.Kind() == reflect.Struct
}
