package contract

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/text"
)

// identity is what an event is dispatched on.
type identity struct {
	name    string
	version int
}

// identityOf takes an event without a version for version 1, as the Writer does.
func identityOf(e core.Event) identity { return identity{e.Type, cmp.Or(e.Version, 1)} }

func (id identity) String() string {
	return fmt.Sprintf("%q version %d", text.Storable(id.name, 64), id.version)
}

// Type is one version of one type of event, whose payload is a P. Make one with
// [Define].
type Type[P any] struct {
	id     identity
	names  *names
	schema *schema
}

// Define declares a version of a type of event. Versions count from 1. It panics
// if the name is empty or the version is out of range.
func Define[P any](name string, version int) Type[P] {
	id := identity{name, version}
	if name == "" || version < 1 || version > math.MaxInt32 {
		panic(fmt.Sprintf("postern: contract.Define of %s: it needs a name, and a version from 1 to %d", id, math.MaxInt32))
	}
	if err := text.CheckEnds("the name", name); err != nil {
		panic(fmt.Sprintf("postern: contract.Define: %v", err))
	}
	return Type[P]{id: id, names: namesOf(reflect.TypeFor[P]())}
}

// WithSchema returns t with a JSON Schema that payloads must satisfy. Consumers
// let unknown fields pass, whatever it says of them.
// The draft is 2020-12 unless the schema names another, and formats are checked.
// It panics if the schema is invalid or refers to another document: nothing is
// ever fetched or read from a file.
func (t Type[P]) WithSchema(jsonSchema string) Type[P] {
	var err error
	if t.schema, err = compileSchema(jsonSchema); err != nil {
		panic(fmt.Sprintf("postern: contract: the schema of %s: %v", t.id, err))
	}
	return t
}

// Name returns the event type, for use with [core.Type].
func (t Type[P]) Name() string { return t.id.name }

// Version returns the version of the payload's format.
func (t Type[P]) Version() int { return t.id.version }

// Event returns e with t's name and version and the encoded payload. A payload
// that breaks the schema is refused with [core.ErrInvalid], and so is an e that
// already has a payload, another type or version, or a ContentType that is not JSON.
func (t Type[P]) Event(payload P, e core.Event) (core.Event, error) {
	encoded, err := t.encode(payload)
	if e.Payload != nil || cmp.Or(e.Type, t.id.name) != t.id.name || cmp.Or(e.Version, t.id.version) != t.id.version {
		err = errors.New("Type, Version and Payload come from the definition; leave them unset")
	}
	if err := cmp.Or(checkContentType(e.ContentType), err); err != nil {
		return core.Event{}, fmt.Errorf("postern: event %s: %w: %w", t.id, core.ErrInvalid, err)
	}
	e.Type, e.Version, e.Payload = t.id.name, t.id.version, encoded
	return e, nil
}

// Enqueue enqueues the event that [Type.Event] returns.
func (t Type[P]) Enqueue(ctx context.Context, w *core.Writer, tx core.Tx, payload P, e core.Event) error {
	e, err := t.Event(payload, e)
	if err != nil {
		return err
	}
	return w.Enqueue(ctx, tx, e)
}

func (t Type[P]) encode(payload P) ([]byte, error) {
	encoded, err := json.Marshal(payload)
	if err != nil {
		return nil, fmt.Errorf("encode the payload: %w", redact.Error(err))
	}
	if encoded, err = document(encoded); err != nil || t.schema == nil {
		return encoded, err
	}
	return encoded, t.schema.validate(encoded, refuseUnknown)
}

func (t Type[P]) identity() identity { return t.id }

func (t Type[P]) check(payload []byte) error {
	if t.schema != nil {
		return t.schema.validate(payload, refuseUnknown)
	}
	_, err := t.decode(payload)
	return err
}

// read decodes a payload for a consumer.
func (t Type[P]) read(payload []byte) (any, error) {
	p, err := t.decode(payload)
	if err == nil && t.schema != nil {
		err = t.schema.validate(payload, allowUnknown)
	}
	return p, err
}
