package inbox

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/text"
)

// placeholderMark begins the id that a message without one is parked under.
const placeholderMark = "no-id" + digestMark + "-"

// isPlaceholder is false for a real id that begins like one, since indexable has
// added a digest to it.
func isPlaceholder(id string) bool {
	rest, marked := strings.CutPrefix(id, placeholderMark)
	return marked && !strings.Contains(rest, digestMark)
}

// arrival is the SQL type inbox_arrival: what the database needs to know of a
// message, fit to store. The empty string stands for null where that is allowed.
type arrival struct {
	Source, ID, Type, Key            string
	Tenant, AggregateID, Correlation string
	Receipt                          Receipt
	// Aggregate and Version are set if an order guard applies.
	Aggregate string
	Version   int64

	dating  dating
	payload []byte
}

func newArrival(cfg Config, m *Message, e *core.Event) arrival {
	a := arrival{
		Source:      indexable(e.Source, maxNameBytes),
		ID:          indexable(e.ID, maxNameBytes),
		Type:        text.Storable(e.Type, maxNameBytes),
		Key:         indexable(e.Key, maxKeyBytes),
		Tenant:      indexable(e.Tenant, maxNameBytes),
		AggregateID: indexable(e.AggregateID, maxNameBytes),
		Correlation: indexable(e.CorrelationID, maxNameBytes),
		Receipt:     m.Receipt,
		dating:      newDating(m, e),
		payload:     e.Payload,
	}
	a.Receipt.System = text.Storable(m.Receipt.System, maxNameBytes)
	a.Receipt.Topic = text.Storable(m.Receipt.Topic, maxNameBytes)
	switch {
	case e.ID == "":
		// It is no event, so it has no place in a key's order.
		a.ID, a.Key, a.payload = placeholder(m), "", m.Body
	case cfg.guarded() && e.AggregateID != "" && e.AggregateVersion > 0:
		a.Aggregate, a.Version = aggregateName(e), e.AggregateVersion
	}
	return a
}

// aggregateName returns the JSON array that inbox_version knows an aggregate by.
func aggregateName(e *core.Event) string {
	name := []byte{'['}
	for _, part := range [...]string{e.Source, e.Tenant, e.AggregateType, e.AggregateID} {
		encoded, _ := json.Marshal(indexable(part, maxNameBytes)) // A string cannot fail.
		if len(encoded) > maxNameBytes+2 {
			// Escapes would make the name too long for an index.
			encoded, _ = json.Marshal(indexable(part, 0))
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

// fieldsSQL takes the arguments that fields returns.
const fieldsSQL = `$1::text, $2::text, $3::text, $4::text, $5::text, $6::bytea, $7::text, $8::text, $9::text, $10::text, $11::text,
	$12::integer, $13::bigint, $14::text, $15::bigint, $16::timestamptz, $17::boolean`

// fields returns what record does, one by one, and then the dating.
func (a *arrival) fields(consumer string) []any {
	var partition, offset any
	if a.Receipt.HasOffset {
		partition, offset = int64(a.Receipt.Partition), a.Receipt.Offset
	}
	hash := sha256.Sum256(a.payload)
	return append(make([]any, 0, 24), consumer, a.Source, pg.Null(a.ID), a.Type, pg.Null(a.Key), hash[:],
		pg.Null(a.Tenant), pg.Null(a.AggregateID), pg.Null(a.Correlation), pg.Null(a.Receipt.System), pg.Null(a.Receipt.Topic),
		partition, offset, pg.Null(a.Aggregate), pg.Null(a.Version), pg.Null(a.dating.at.UTC().Truncate(time.Microsecond)), a.dating.fixed)
}

// record returns the arrival as a composite value in text form, which every
// driver and query mode passes alike, and the server reads in one step.
func (a *arrival) record(consumer string) string {
	var w recordWriter
	w.Grow(192 + len(consumer) + len(a.Source) + len(a.ID) + len(a.Type) + len(a.Key) + len(a.Aggregate))
	w.WriteByte('(')
	w.text(consumer, false)
	w.text(a.Source, false)
	w.text(a.ID, true)
	w.text(a.Type, false)
	w.text(a.Key, true)
	hash := sha256.Sum256(a.payload)
	w.WriteString(`\\x`)
	var digits [2 * sha256.Size]byte
	hex.Encode(digits[:], hash[:])
	w.Write(digits[:])
	w.WriteByte(',')
	for _, field := range [...]string{a.Tenant, a.AggregateID, a.Correlation, a.Receipt.System, a.Receipt.Topic} {
		w.text(field, true)
	}
	w.number(int64(a.Receipt.Partition), a.Receipt.HasOffset)
	w.WriteByte(',')
	w.number(a.Receipt.Offset, a.Receipt.HasOffset)
	w.WriteByte(',')
	w.text(a.Aggregate, true)
	w.number(a.Version, a.Aggregate != "")
	w.WriteByte(')')
	return w.String()
}

// quoted escapes what is special between the double quotes of a composite
// value's field, or of an array's element.
var quoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

type recordWriter struct{ strings.Builder }

func (w *recordWriter) text(s string, nullable bool) {
	if s != "" || !nullable {
		w.WriteByte('"')
		w.WriteString(quoted.Replace(s))
		w.WriteByte('"')
	}
	w.WriteByte(',')
}

func (w *recordWriter) number(n int64, present bool) {
	if present {
		w.WriteString(strconv.FormatInt(n, 10))
	}
}

// array returns the text form of an array.
func array(elements []string) string {
	var w strings.Builder
	w.WriteByte('{')
	for i, element := range elements {
		if i > 0 {
			w.WriteByte(',')
		}
		w.WriteByte('"')
		_, _ = quoted.WriteString(&w, element) // A Builder never fails.
		w.WriteByte('"')
	}
	w.WriteByte('}')
	return w.String()
}
