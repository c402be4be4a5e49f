package contract

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// names makes up for encoding/json, which matches a member to a struct's field
// without regard to letter case, and so lets an unknown one fill a known field.
type names struct {
	root   reflect.Type
	fields map[reflect.Type][]field
	// spelling holds each field's name under its folded form, or "" if there are two.
	spelling map[string]string
}

// field is a struct's field as JSON knows it.
type field struct {
	name   string
	tagged bool
	typ    reflect.Type
}

func namesOf(t reflect.Type) *names {
	n := &names{root: t, fields: map[reflect.Type][]field{}, spelling: map[string]string{}}
	n.add(t, map[reflect.Type]bool{})
	return n
}

func (n *names) add(t reflect.Type, seen map[reflect.Type]bool) {
	if seen[t] {
		return
	}
	seen[t] = true
	if t.Kind() != reflect.Struct {
		if elem := elemOf(t); elem != nil {
			n.add(elem, seen)
		}
		return
	}
	n.fields[t] = fieldsOf(t)
	for _, f := range n.fields[t] {
		folded := strings.ToUpper(strings.ToLower(f.name))
		if other, taken := n.spelling[folded]; taken && other != f.name {
			n.spelling[folded] = ""
		} else {
			n.spelling[folded] = f.name
		}
		n.add(f.typ, seen)
	}
}

// elemOf returns what t points to or holds, or nil.
func elemOf(t reflect.Type) reflect.Type {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return t.Elem()
	default:
		return nil
	}
}

// fieldsOf lists a struct's own fields, and then those of the structs that it embeds.
func fieldsOf(t reflect.Type) (fields []field) {
	for structs, i := []reflect.Type{t}, 0; i < len(structs); i++ {
		for f := range structs[i].Fields() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			inner := pointee(f.Type)
			embeds := f.Anonymous && inner.Kind() == reflect.Struct
			switch {
			case f.Tag.Get("json") == "-", !f.IsExported() && !embeds:
			case name != "" || !embeds:
				fields = append(fields, field{cmp.Or(name, f.Name), name != "", f.Type})
			case !slices.Contains(structs, inner):
				structs = append(structs, inner)
			}
		}
	}
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// resolve returns a payload in which one spelling at most matches each field. The
// schema may be nil.
func (n *names) resolve(payload []byte, s *schema) ([]byte, error) {
	// The decoder says what is wrong with text that is not JSON.
	if !n.mayMismatch(payload) || !json.Valid(payload) {
		return payload, nil
	}
	w := walk{names: n, decoder: json.NewDecoder(bytes.NewReader(payload)), payload: bytes.Clone(payload)}
	if s != nil {
		w.properties = s.properties
	}
	w.decoder.UseNumber()
	return w.payload, w.value(n.root)
}

// mayMismatch reports whether any member, at any depth, could be some field's name in
// another case. It spares nearly every payload the walk, and allocates nothing.
func (n *names) mayMismatch(payload []byte) bool {
	var name []byte // the latest string
	var buffer [64]byte
	for i := 0; i < len(payload); i++ {
		switch payload[i] {
		case '"':
			start := i + 1
			for i = start; i < len(payload) && payload[i] != '"'; i++ {
				if payload[i] == '\\' {
					i++
				}
			}
			name = payload[start:min(i, len(payload))]
		case ':':
			folded := buffer[:0]
			for _, c := range name {
				switch {
				case c == '\\' || c >= utf8.RuneSelf:
					return true
				case 'a' <= c && c <= 'z':
					c -= 'a' - 'A'
				}
				folded = append(folded, c)
			}
			if spelling, known := n.spelling[string(folded)]; known && spelling != string(name) {
				return true
			}
		}
	}
	return false
}

// walk follows a payload and its type together, and blanks names in its copy of the payload.
type walk struct {
	*names
	decoder *json.Decoder
	payload []byte
	// properties are the names that the schema has rules for.
	properties map[string]bool
}

// value reads a value that is decoded into a t, or into nothing if t is nil.
func (w walk) value(t reflect.Type) error {
	if t != nil {
		t = pointee(t)
	}
	if t == nil || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return w.decoder.Decode(new(json.RawMessage))
	}
	opening, err := w.decoder.Token()
	if _, nested := opening.(json.Delim); !nested {
		return err
	}
	if opening == json.Delim('{') && t.Kind() == reflect.Struct {
		err = w.members(w.fields[t])
	}
	for err == nil && w.decoder.More() {
		if opening == json.Delim('{') {
			_, err = w.decoder.Token()
		}
		err = cmp.Or(err, w.value(elemOf(t)))
	}
	if err == nil {
		_, err = w.decoder.Token()
	}
	return err
}

// member is one that the decoder would put in a field. text ends with its quoted name.
type member struct {
	name string
	text []byte
}

// members reads those of a struct.
func (w walk) members(fields []field) error {
	matches := make([][]member, len(fields))
	for w.decoder.More() {
		start := w.decoder.InputOffset()
		token, err := w.decoder.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		if i < 0 {
			i = slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
		}
		var into reflect.Type
		if i >= 0 {
			matches[i], into = append(matches[i], member{name, w.payload[start:w.decoder.InputOffset()]}), fields[i].typ
		}
		if err := w.value(into); err != nil {
			return err
		}
	}
	for i, f := range fields {
		if err := w.choose(f, matches[i]); err != nil {
			return err
		}
	}
	return nil
}

// choose leaves a field the member that its tag names, or else the only spelling sent.
func (w walk) choose(f field, matches []member) error {
	named := f.tagged && slices.ContainsFunc(matches, func(m member) bool { return m.name == f.name })
	for _, m := range matches {
		switch {
		case named && m.name != f.name:
			blank(m.text)
		case named:
		case m.name != matches[0].name:
			return fmt.Errorf("the payload has the field %q twice, in different letter case; name the right one in a json tag", f.name)
		case w.properties[f.name] && !w.properties[m.name]:
			return fmt.Errorf("the payload has the field %q only in another letter case, which its schema does not check", f.name)
		}
	}
	return nil
}

// blank overwrites the quoted name at the end of text with one that no field can have.
func blank(text []byte) {
	for i := bytes.IndexByte(text, '"') + 1; i < len(text)-1; i++ {
		text[i] = ','
	}
}
