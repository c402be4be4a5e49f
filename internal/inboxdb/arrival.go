package inboxdb

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg"
)

// Arrival is what the database needs to know of a message. Its text must be fit
// to store and index.
type Arrival struct {
	Name
	Type, Key                        string
	Tenant, AggregateID, Correlation string

	Broker, Topic string
	Partition     int32
	Offset        int64
	HasOffset     bool

	// Aggregate and Version are set if an order guard applies.
	Aggregate string
	Version   int64

	Dating Dating
	// Payload is stored only as its hash.
	Payload []byte
}

// Dating is what tells a first delivery from a forgotten repeat. The zero value
// means that the time is unknown.
type Dating struct {
	at    time.Time
	fixed bool
}

// Dated returns the Dating of an event that happened or, if later, fell due at a
// time. fixed says that every resend carries that time. Of any other event, a hash
// outlasts its row.
func Dated(at time.Time, fixed bool) Dating {
	if !plausible(at) {
		return Dating{}
	}
	return Dating{at.UTC().Truncate(time.Microsecond), fixed}
}

// field is one of the SQL type inbox_arrival's. It is no interface value, so that a
// batch allocates nothing for it.
type field struct {
	kind   fieldKind
	text   string
	number int64
}

type fieldKind uint8

const (
	nullField fieldKind = iota
	textField
	numberField
	hashField
)

func required(s string) field { return field{kind: textField, text: s} }

func optional(s string) field {
	if s == "" {
		return field{}
	}
	return required(s)
}

func number(n int64, present bool) field {
	if !present {
		return field{}
	}
	return field{kind: numberField, number: n}
}

// fields are in the order of inbox_arrival, and of the parameters of inbox_admit_at.
func (a *Arrival) fields(consumer string) [15]field {
	return [...]field{
		required(consumer), required(a.Source), optional(a.ID), required(a.Type), optional(a.Key), {kind: hashField},
		optional(a.Tenant), optional(a.AggregateID), optional(a.Correlation),
		optional(a.Broker), optional(a.Topic), number(int64(a.Partition), a.HasOffset), number(a.Offset, a.HasOffset),
		optional(a.Aggregate), number(a.Version, a.Aggregate != ""),
	}
}

func (a *Arrival) hash() []byte {
	hash := sha256.Sum256(a.Payload)
	return hash[:]
}

// args returns the fields one by one, which costs the server least for a lone
// message, and then the dating. It leaves room for those that admission adds.
func (a *Arrival) args(consumer string) []any {
	args := make([]any, 0, 22)
	for _, f := range a.fields(consumer) {
		var arg any
		switch f.kind {
		case nullField:
		case textField:
			arg = f.text
		case numberField:
			arg = f.number
		case hashField:
			arg = a.hash()
		}
		args = append(args, arg)
	}
	return append(args, pg.Null(a.Dating.at), a.Dating.fixed)
}

// record returns the fields as a composite value in text form.
func (a *Arrival) record(consumer string) string {
	var w strings.Builder
	w.Grow(192 + len(consumer) + len(a.Source) + len(a.ID) + len(a.Type) + len(a.Key) + len(a.Aggregate))
	var digits [2 * sha256.Size]byte
	separator := byte('(')
	for _, f := range a.fields(consumer) {
		w.WriteByte(separator)
		separator = ','
		switch f.kind {
		case nullField:
		case textField:
			w.WriteByte('"')
			w.WriteString(quoted.Replace(f.text))
			w.WriteByte('"')
		case numberField:
			w.Write(strconv.AppendInt(digits[:0], f.number, 10))
		case hashField:
			w.WriteString(`\\x`)
			w.Write(hex.AppendEncode(digits[:0], a.hash()))
		}
	}
	w.WriteByte(')')
	return w.String()
}
