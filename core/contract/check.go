package contract

import (
	"cmp"
	"fmt"

	"github.com/postern/postern/core"
)

// Definition is a [Type], whatever its payload.
type Definition interface {
	identity() identity
	check(payload []byte) error
}

// Check returns a function for [core.WriterConfig.Check] that holds every event
// to the definitions, including events that were not made from one. It refuses,
// with [core.ErrInvalid], a type or version that is not defined, and a payload
// that is not JSON, breaks its schema or, without one, does not decode. An event
// that is [core.Event.AuxiliaryOnly] reaches no consumer, and passes. So does a
// [core.Tombstone] of a defined type, which has no payload.
//
// Check panics if a type and version is given twice.
func Check(definitions ...Definition) func(core.Event) error {
	defined := make(map[identity]Definition, len(definitions))
	for _, d := range definitions {
		if defined[d.identity()] != nil {
			panic(fmt.Sprintf("postern: contract.Check: %s is given twice", d.identity()))
		}
		defined[d.identity()] = d
	}
	return func(e core.Event) error {
		if e.AuxiliaryOnly {
			return nil
		}
		id := identityOf(e)
		d := defined[id]
		if d == nil {
			return fmt.Errorf("%w: %s is not among the definitions given to contract.Check", core.ErrInvalid, id)
		}
		if e.ContentType == core.Tombstone {
			return nil
		}
		if err := cmp.Or(checkContentType(e.ContentType), d.check(e.Payload)); err != nil {
			return fmt.Errorf("%w: version %d: %w", core.ErrInvalid, id.version, err)
		}
		return nil
	}
}
