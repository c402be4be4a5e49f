package inbox

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/wire"
)

// alias is how another reading would have stored a message: [wire.Format1], or the
// other reading of a webhook's id. If there is such a record, the message is its repeat.
//
// An alias with a name of its own is looked up whenever its message is admitted. One
// that differs only in payload makes admission say "conflict" or park the message,
// so it is not even worked out before then.
type alias struct {
	inboxdb.Arrival
	// byNaming says that it is the other reading of a webhook's id.
	byNaming bool
}

// hasOtherName reports, without reading the body, whether an alias has a name of its own.
func (r *run) hasOtherName(t *task) bool {
	if other, ok := wire.AliasFrom(t.claim); ok {
		return other.ID != t.event.ID
	}
	if !t.message.namedBesideEnvelope() {
		return false
	}
	old, _ := t.message.decode(wire.Format1)
	return old.ID != t.event.ID || cmp.Or(old.Source, r.cfg.DefaultSource) != t.event.Source
}

// namedBesideEnvelope reports whether a message in structured mode has an id header too.
func (m *Message) namedBesideEnvelope() bool {
	return wire.Structured(wire.ContentTypeOf(m.ContentType, m.Headers)) && slices.ContainsFunc(m.Headers, func(h Header) bool {
		name, _ := wire.AttributeName(h.Name)
		return name == wire.ID && h.Value != ""
	})
}

// aliasOf returns nil if every reading stores the message alike.
func (r *run) aliasOf(t *task) *alias {
	m, e, a := t.message, t.event, &alias{}
	old, _ := m.decode(wire.Format1) // It stored what it could read.
	if m.namedBesideEnvelope() {
		e.ID, e.Source, e.Type, e.Tenant, e.Payload = old.ID, cmp.Or(old.Source, r.cfg.DefaultSource), old.Type, old.Tenant, old.Payload
	} else if now, _ := Decode(m); !bytes.Equal(old.Payload, now.Payload) {
		e.Payload = old.Payload
	}
	if other, ok := wire.AliasFrom(t.claim); ok {
		if a.byNaming = other.ID != e.ID; a.byNaming {
			e.ID, m.Receipt.Topic = other.ID, other.Topic
		}
		if other.Payload != nil {
			e.Payload = other.Payload()
		}
	}
	if e.ID == "" || storedAlike(&e, &t.event) {
		return nil
	}
	a.Arrival = newArrival(r.cfg, &m, &e)
	return a
}

func storedAlike(a, b *core.Event) bool {
	return a.ID == b.ID && a.Source == b.Source && bytes.Equal(a.Payload, b.Payload)
}

// checkAlias follows a verdict, in its transaction. If the message is known by its
// alias it takes that name, and the transaction must be run again.
func (r *run) checkAlias(tx *transaction, t *task, v inboxdb.Verdict) error {
	switch {
	case t.aliased, v == inboxdb.Duplicate, v == inboxdb.Held:
		return nil
	case t.alias == nil && v != inboxdb.Run && v != inboxdb.Stale:
		t.alias = r.aliasOf(t)
	}
	if t.alias == nil {
		return nil
	}
	known, err := r.store.KnowsAlias(tx, &t.alias.Arrival, t.alias.byNaming)
	if err != nil || !known {
		return err
	}
	t.arrival, t.aliased = t.alias.Arrival, true
	return errRerun
}
