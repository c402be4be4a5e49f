package inbox

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/text"
)

// Longer text is stored as its start and a digest, so that it fits an index.
const (
	maxNameBytes = 255
	maxKeyBytes  = 1 << 10
)

// placeholderMark begins the id that a message without one is parked under.
const placeholderMark = "no-id" + text.DigestMark + "-"

// isPlaceholder is false for a real id that begins like one, since text.Indexable has
// added a digest to it.
func isPlaceholder(id string) bool {
	rest, marked := strings.CutPrefix(id, placeholderMark)
	return marked && !strings.Contains(rest, text.DigestMark)
}

func newArrival(cfg Config, m *Message, e *core.Event) inboxdb.Arrival {
	a := inboxdb.Arrival{
		Name:        inboxdb.Name{Source: text.Indexable(e.Source, maxNameBytes), ID: text.Indexable(e.ID, maxNameBytes)},
		Type:        text.Storable(e.Type, maxNameBytes),
		Key:         text.Indexable(e.Key, maxKeyBytes),
		Tenant:      text.Indexable(e.Tenant, maxNameBytes),
		AggregateID: text.Indexable(e.AggregateID, maxNameBytes),
		Correlation: text.Indexable(e.CorrelationID, maxNameBytes),
		Broker:      text.Storable(m.Receipt.System, maxNameBytes),
		Topic:       text.Storable(m.Receipt.Topic, maxNameBytes),
		Partition:   m.Receipt.Partition,
		Offset:      m.Receipt.Offset,
		HasOffset:   m.Receipt.HasOffset,
		Dating:      newDating(m, e),
		Payload:     e.Payload,
	}
	switch {
	case e.ID == "":
		// It is no event, so it has no place in a key's order.
		a.ID, a.Key, a.Payload = placeholder(m), "", m.Body
	case cfg.judges(e):
		a.Aggregate, a.Version = aggregateName(e), e.AggregateVersion
	}
	return a
}

// judges reports whether an order guard applies to an event.
func (c *Config) judges(e *core.Event) bool {
	return c.guarded() && e.AggregateID != "" && e.AggregateVersion > 0
}

// aggregateName returns the JSON array that inbox_version knows an aggregate by.
func aggregateName(e *core.Event) string {
	name := []byte{'['}
	for _, part := range [...]string{e.Source, e.Tenant, e.AggregateType, e.AggregateID} {
		encoded, _ := json.Marshal(text.Indexable(part, maxNameBytes)) // A string cannot fail.
		if len(encoded) > maxNameBytes+2 {
			// Escapes would make the name too long for an index.
			encoded, _ = json.Marshal(text.Indexable(part, 0))
		}
		name = append(append(name, encoded...), ',')
	}
	name[len(name)-1] = ']'
	return string(name)
}

// placeholder names a message without an id. Two that look alike may be two
// payments, so only the broker's offset can say that they are one.
func placeholder(m *Message) string {
	if !m.Receipt.HasOffset {
		return placeholderMark + core.NewID()
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %d %d %q ", m.Receipt.System, m.Receipt.Topic, m.Receipt.Partition, m.Receipt.Offset, m.Key)
	digest.Write(m.Body)
	return placeholderMark + hex.EncodeToString(digest.Sum(nil))
}
