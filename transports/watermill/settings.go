package watermill

import (
	"reflect"
	"strings"
)

// Watermill's clients do not tell their settings, so these are read by reflection.
// A field that another version lacks is passed over.

// maxDecorators ends the search where clients refer to each other.
const maxDecorators = 8

// eachClient checks v, and the clients that it holds as a decorator does.
func eachClient[Client any](v reflect.Value, depth int, check func(reflect.Value) error) error {
	if v = indirect(v); depth < 0 || v.Kind() != reflect.Struct {
		return nil
	}
	err := check(v)
	for i := 0; i < v.NumField() && err == nil; i++ {
		if inner := v.Field(i); inner.Type().Implements(reflect.TypeFor[Client]()) {
			err = eachClient[Client](inner, depth-1, check)
		}
	}
	return err
}

// field follows names through structs, pointers and interfaces. It returns the
// zero Value if they lead nowhere.
func field(v reflect.Value, names ...string) reflect.Value {
	for _, name := range names {
		if v = indirect(v); v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		found, ok := v.Type().FieldByName(name)
		if !ok {
			return reflect.Value{}
		}
		v, _ = v.FieldByIndexErr(found.Index) // Behind a nil pointer there is nothing.
	}
	return indirect(v)
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

// from reports whether v is of a type that a module declares.
func from(module string, v reflect.Value) bool {
	return v.IsValid() && strings.HasPrefix(v.Type().PkgPath(), module)
}

// entry returns the string that a table has under a key.
func entry(table reflect.Value, key string) string {
	if table.Kind() != reflect.Map || table.Type().Key() != reflect.TypeFor[string]() {
		return ""
	}
	if value := indirect(table.MapIndex(reflect.ValueOf(key))); value.Kind() == reflect.String {
		return value.String()
	}
	return ""
}

func is(want bool, v reflect.Value) bool { return v.Kind() == reflect.Bool && v.Bool() == want }
