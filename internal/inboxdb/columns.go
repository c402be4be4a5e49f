package inboxdb

import (
	"crypto/sha256"
	"strconv"
)

// columns returns the consumer's name, and the batch's fields and dating as the arrays
// that inbox_admit_batch_at takes. It leaves room for the arguments that admission adds.
func columns(consumer string, batch []*Arrival) []any {
	hashes := make([]byte, 0, sha256.Size*len(batch))
	for _, a := range batch {
		hash := sha256.Sum256(a.Payload)
		hashes = append(hashes, hash[:]...)
	}
	buffer := make([]byte, 0, 48*len(batch))
	// element appends nothing for a null.
	column := func(element func(*Arrival, []byte) []byte) any {
		buffer = append(buffer[:0], '{')
		null := true
		for _, a := range batch {
			before := len(buffer)
			if buffer = element(a, buffer); len(buffer) == before {
				buffer = append(buffer, "NULL"...)
			} else {
				null = false
			}
			buffer = append(buffer, ',')
		}
		if null {
			return nil
		}
		buffer[len(buffer)-1] = '}'
		return string(buffer)
	}
	optional := func(field func(*Arrival) string) any {
		return column(func(a *Arrival, b []byte) []byte {
			if s := field(a); s != "" {
				return appendQuoted(b, s)
			}
			return b
		})
	}
	place := func(field func(*Arrival) int64) any {
		return column(func(a *Arrival, b []byte) []byte {
			if a.HasOffset {
				return strconv.AppendInt(b, field(a), 10)
			}
			return b
		})
	}
	return append(make([]any, 0, 20), consumer,
		column(func(a *Arrival, b []byte) []byte { return appendQuoted(b, a.Source) }),
		optional(func(a *Arrival) string { return a.ID }),
		column(func(a *Arrival, b []byte) []byte { return appendQuoted(b, a.Type) }),
		optional(func(a *Arrival) string { return a.Key }),
		hashes,
		optional(func(a *Arrival) string { return a.Tenant }),
		optional(func(a *Arrival) string { return a.AggregateID }),
		optional(func(a *Arrival) string { return a.Correlation }),
		optional(func(a *Arrival) string { return a.Broker }),
		optional(func(a *Arrival) string { return a.Topic }),
		place(func(a *Arrival) int64 { return int64(a.Partition) }),
		place(func(a *Arrival) int64 { return a.Offset }),
		optional(func(a *Arrival) string { return a.Aggregate }),
		column(func(a *Arrival, b []byte) []byte { return appendTimestamp(b, a.Dating.at) }),
		column(func(a *Arrival, b []byte) []byte { return append(b, strconv.FormatBool(a.Dating.fixed)[0]) }),
	)
}
