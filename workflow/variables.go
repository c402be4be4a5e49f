package workflow

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf16"

	"github.com/postern/postern/internal/text"
)

const (
	maxNameBytes    = 255
	maxStringLength = 4000
	maxPayloadBytes = 8 << 20
)

// Variables are process variables, by name.
type Variables map[string]Value

// ValueType is the type of a variable.
type ValueType string

// The types of variable.
const (
	TypeString  ValueType = "String"
	TypeBoolean ValueType = "Boolean"
	TypeInteger ValueType = "Integer"
	TypeLong    ValueType = "Long"
	TypeDouble  ValueType = "Double"
	TypeDate    ValueType = "Date"
	TypeBytes   ValueType = "Bytes"
	TypeJSON    ValueType = "Json"
	TypeObject  ValueType = "Object"
	TypeNull    ValueType = "Null"
)

// Value is a typed variable. Make one with [String], [Int] and the like; a bad
// one is refused when its command is submitted. The fields are for an [Engine].
type Value struct {
	Type ValueType `json:"type"`
	// Encoded is the value as JSON. A date is an RFC 3339 string, bytes are a
	// base64 string, and a document or an object is a string that holds JSON.
	Encoded json.RawMessage `json:"value"`
	// Class is an object's type in the engine.
	Class string `json:"class,omitzero"`

	err error
}

// String is text of up to 4,000 UTF-16 units. Use [Bytes] or [JSON] for more.
func String(s string) Value {
	length := 0
	for _, r := range s {
		length += utf16.RuneLen(r)
	}
	if length > maxStringLength {
		return Value{err: fmt.Errorf("it is %d characters; the limit is %d", length, maxStringLength)}
	}
	return encodeText(TypeString, s)
}

// Bool is true or false.
func Bool(b bool) Value { return encode(TypeBoolean, b) }

// Int is a 64-bit integer, Java's Long.
func Int(n int64) Value { return encode(TypeLong, n) }

// Int32 is a 32-bit integer, Java's Integer.
func Int32(n int32) Value { return encode(TypeInteger, n) }

// Float is a finite number, Java's Double.
func Float(f float64) Value { return encode(TypeDouble, f) }

// Time is an instant, to the millisecond.
func Time(t time.Time) Value { return encode(TypeDate, t.UTC().Truncate(time.Millisecond)) }

// Bytes is binary data.
func Bytes(b []byte) Value { return encode(TypeBytes, b) }

// Null is a variable without a value.
func Null() Value { return Value{Type: TypeNull, Encoded: json.RawMessage("null")} }

// JSON is a JSON document. Camunda needs its Spin plugin for it.
func JSON(document []byte) Value {
	if !json.Valid(document) {
		return Value{err: errors.New("it is not valid JSON")}
	}
	return encodeText(TypeJSON, string(document))
}

// Object is an instance of a class that the engine knows, such as
// "java.util.ArrayList", written as JSON. Camunda needs its Spin plugin for it.
func Object(class string, document []byte) Value {
	v := JSON(document)
	v.Type, v.Class, v.err = TypeObject, class, cmp.Or(v.err, checkName("its class", class))
	return v
}

func encodeText(kind ValueType, s string) Value {
	if err := text.Check("it", s, maxPayloadBytes); err != nil {
		return Value{err: err}
	}
	return encode(kind, s)
}

func encode[T any](kind ValueType, value T) Value {
	encoded, err := json.Marshal(value)
	return Value{Type: kind, Encoded: encoded, err: err}
}

func (vs Variables) validate() error {
	for name, v := range vs {
		if err := checkName("a name in Variables", name); err != nil {
			return err
		}
		if v.err != nil {
			return fmt.Errorf("variable %q: %w", name, v.err)
		}
		if v.Type == "" {
			return fmt.Errorf("variable %q has no type; use workflow.String, workflow.Int or the like", name)
		}
	}
	return nil
}

func checkName(field, value string) error {
	if value == "" {
		return fmt.Errorf("%s is empty", field)
	}
	return text.Check(field, value, maxNameBytes)
}
