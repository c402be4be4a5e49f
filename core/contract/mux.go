package contract

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/postern/postern/core"
)

// Mux passes each event to the handler of its type and version. Tx is the kind
// of transaction that the handlers take. The zero Mux is ready for [Handle] and
// [Upgrade]; once they are done, it is safe for concurrent use.
type Mux[Tx any] struct {
	// A step's payload is the P of the Type that it was registered with.
	types map[string]map[int]*step[Tx]
}

// step is one registered version. It has either a handler, or an upgrade to next.
type step[Tx any] struct {
	id      identity
	decode  func([]byte) (any, error)
	accepts func(payload any) bool
	handle  func(ctx context.Context, tx Tx, e core.Event, payload any) error
	upgrade func(payload any) (any, error)
	next    *step[Tx]
}

// Handle registers the handler of one type and version. It panics if that
// version is already registered.
//
// After an upgrade, the handler's Event is still the one that arrived, with the
// old Version and Payload.
func Handle[Tx, P any](m *Mux[Tx], t Type[P], handler func(ctx context.Context, tx Tx, e core.Event, payload P) error) {
	register(m, t).handle = func(ctx context.Context, tx Tx, e core.Event, payload any) error {
		return handler(ctx, tx, e, payload.(P))
	}
}

// Upgrade has events of one version converted, and then treated as another,
// which may be upgraded in turn. Register from the newest version back: Upgrade
// panics unless to is already registered and from is not. An error from convert
// counts as the handler's.
func Upgrade[Tx, From, To any](m *Mux[Tx], from Type[From], to Type[To], convert func(From) (To, error)) {
	next := m.types[to.id.name][to.id.version]
	if next == nil || !next.accepts(new(To)) {
		panic(fmt.Sprintf("postern: contract.Upgrade of %s: register %s first, with the same payload type", from.id, to.id))
	}
	s := register(m, from)
	s.next = next
	s.upgrade = func(payload any) (any, error) { return convert(payload.(From)) }
}

func register[Tx, P any](m *Mux[Tx], t Type[P]) *step[Tx] {
	switch {
	case t.id.name == "":
		panic("postern: contract: the Type is zero; make it with Define")
	case m.types[t.id.name][t.id.version] != nil:
		panic(fmt.Sprintf("postern: contract: %s is registered twice", t.id))
	case m.types == nil:
		m.types = map[string]map[int]*step[Tx]{}
	}
	if m.types[t.id.name] == nil {
		m.types[t.id.name] = map[int]*step[Tx]{}
	}
	s := &step[Tx]{
		id:      t.id,
		decode:  t.read,
		accepts: func(pointer any) bool { _, ok := pointer.(*P); return ok },
	}
	m.types[t.id.name][t.id.version] = s
	return s
}

// Dispatch is the inbox's handler. It decodes the payload, ignoring unknown
// fields, upgrades it and calls the registered handler. Otherwise:
//
//   - A type that is not registered returns [core.ErrSkip], which the inbox
//     records as skipped.
//   - An unknown version of a registered type is a retryable failure, so the
//     event stays parked until a release that knows the version takes it.
//   - A payload that does not decode or breaks its schema, or an event without a
//     type, is a permanent failure.
func (m *Mux[Tx]) Dispatch(ctx context.Context, tx Tx, e core.Event) error {
	s, payload, err := m.decode(e)
	if err != nil {
		return err
	}
	if s, payload, err = s.latest(payload); err != nil {
		return err
	}
	return s.handle(ctx, tx, e, payload)
}

// Try does all that [Mux.Dispatch] does except call the handler. It returns the
// payload as decoded, before any upgrade.
func (m *Mux[Tx]) Try(e core.Event) (any, error) {
	s, payload, err := m.decode(e)
	if err != nil {
		return nil, err
	}
	_, _, err = s.latest(payload)
	return payload, err
}

// Types returns the registered event types, sorted.
func (m *Mux[Tx]) Types() []string { return slices.Sorted(maps.Keys(m.types)) }

func (m *Mux[Tx]) decode(e core.Event) (*step[Tx], any, error) {
	id := identityOf(e)
	versions := m.types[id.name]
	s := versions[id.version]
	switch {
	case id.name == "":
		// Skipping would drop all that a producer sends without the header.
		return nil, nil, &core.Failure{Kind: core.KindPermanent, Code: "no_type", Err: errors.New("the event has no type")}
	case versions == nil:
		return nil, nil, core.ErrSkip
	case s == nil:
		return nil, nil, &core.Failure{Kind: core.KindRetryable, Code: "unknown_version",
			Err: fmt.Errorf("%s is not registered; the known versions are %v", id, slices.Sorted(maps.Keys(versions)))}
	}
	payload, err := s.decode(e.Payload)
	if err != nil {
		// JSON under another label passes, since many senders set none of their own.
		if label := checkContentType(e.ContentType); label != nil {
			err = fmt.Errorf("%w; %w", err, label)
		}
		return nil, nil, &core.Failure{Kind: core.KindPermanent, Code: "undecodable", Err: fmt.Errorf("%s: %w", id, err)}
	}
	return s, payload, nil
}

// latest upgrades a payload until it reaches a step with a handler.
func (s *step[Tx]) latest(payload any) (*step[Tx], any, error) {
	for ; s.next != nil; s = s.next {
		var err error
		if payload, err = s.upgrade(payload); err != nil {
			return nil, nil, fmt.Errorf("upgrade %s: %w", s.id, err)
		}
	}
	return s, payload, nil
}
