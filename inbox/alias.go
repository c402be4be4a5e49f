package inbox

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/wire"
)

// alias is how a message would have been stored by a reading that is no longer
// the one in use: format 1 took an envelope beside ce headers for the payload,
// left the data of CloudEvents 0.3 encoded, and decoded every webhook-id. If there
// is such a row, the message is its repeat.
type alias struct {
	inboxdb.Arrival
	// otherTopic leaves out the rows that were named the way this message is. For
	// those, another id is another event.
	otherTopic bool
}

// aliasOf returns nil for all but those few messages.
func (r *run) aliasOf(t *task) *alias {
	m := &t.message
	other, named := wire.AliasFrom(t.claim)
	differs := mayDifferFromFormat1(m)
	if !named && !differs {
		return nil
	}
	e, a := t.event, &alias{}
	if differs {
		old, _ := m.decode(wire.Format1) // It stored what it could read.
		if e.Payload = old.Payload; wire.Structured(wire.ContentTypeOf(m.ContentType, m.Headers)) && old.ID != "" {
			e.ID, e.Type, e.Tenant = old.ID, old.Type, old.Tenant
			e.Source = cmp.Or(old.Source, r.cfg.DefaultSource)
		}
	}
	if named {
		a.otherTopic, e.ID = other.ID != e.ID, other.ID
		if other.Payload != nil {
			e.Payload = other.Payload
		}
	}
	if e.ID == "" || e.ID == t.event.ID && e.Source == t.event.Source && bytes.Equal(e.Payload, t.event.Payload) {
		return nil
	}
	a.Arrival = newArrival(r.cfg, m, &e)
	return a
}

func mayDifferFromFormat1(m *Message) bool {
	if wire.Structured(wire.ContentTypeOf(m.ContentType, m.Headers)) {
		return bytes.Contains(m.Body, []byte(wire.DataEncoding)) || slices.ContainsFunc(m.Headers, func(h Header) bool {
			name, _ := wire.AttributeName(h.Name)
			return name == "id"
		})
	}
	return slices.ContainsFunc(m.Headers, func(h Header) bool {
		at := len(h.Name) - len(wire.DataEncoding)
		return at > 0 && strings.EqualFold(h.Name[at:], wire.DataEncoding)
	})
}

// processResolved is process, once each task has the name that it is known by.
func (r *run) processResolved(ctx context.Context, batch []*task) report {
	if err := r.resolveAliases(ctx, batch); err != nil && ctx.Err() == nil {
		return report{outage: err}
	}
	return r.process(ctx, batch)
}

// resolveAliases has each task that is known by its alias go on under that.
func (c *Consumer) resolveAliases(ctx context.Context, batch []*task) error {
	if !slices.ContainsFunc(batch, func(t *task) bool { return t.alias != nil }) {
		return nil
	}
	return c.inTx(ctx, func(tx *transaction) error {
		for _, t := range batch {
			a := t.alias
			if a == nil {
				continue
			}
			known, err := c.store.Knows(tx, &a.Arrival, a.otherTopic)
			if err != nil {
				return err
			}
			if t.alias = nil; known {
				t.arrival = a.Arrival
			}
		}
		return nil
	})
}
