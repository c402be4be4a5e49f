package core

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

// The SQL function enqueue applies the same rules; one test holds both to them.
const (
	maxNameBytes       = 255
	maxKeyBytes        = 1 << 10
	maxTraceStateBytes = 1 << 10
	maxHeaderBytes     = 64 << 10
	maxPayloadBytes    = 8 << 20
)

// maxCallBytes keeps a call inside PostgreSQL's 1 GB message, even if JSON makes
// seven bytes of each. rowBytes stands for the field names of a row.
const (
	maxCallBytes = 128 << 20
	rowBytes     = 128
)

// size is what m counts toward maxCallBytes.
func (m *Message) size() int {
	return rowBytes + len(m.Payload) + headerBytes(m.Headers) + len(m.Route) + len(m.Topic) + len(m.ID) + len(m.Source) +
		len(m.Type) + len(m.Key) + len(m.Tenant) + len(m.AggregateType) + len(m.AggregateID) + len(m.ContentType) +
		len(m.CorrelationID) + len(m.CausationID) + len(m.TraceParent) + len(m.TraceState)
}

// validate names the first field that cannot be stored. It quotes no value
// other than a header's name.
func (m *Message) validate(payloadLimit int) error {
	for _, f := range [...]struct {
		name, value string
		limit       int
		required    bool
	}{
		{"ID", m.ID, maxNameBytes, true},
		{"Source", m.Source, maxNameBytes, true},
		{"Type", m.Type, maxNameBytes, true},
		{"Topic", m.Topic, maxNameBytes, true},
		{"Tenant", m.Tenant, maxNameBytes, false},
		{"AggregateType", m.AggregateType, maxNameBytes, false},
		{"AggregateID", m.AggregateID, maxNameBytes, false},
		{"Key", m.Key, maxKeyBytes, false},
		{"ContentType", m.ContentType, maxNameBytes, true},
		{"CorrelationID", m.CorrelationID, maxNameBytes, false},
		{"CausationID", m.CausationID, maxNameBytes, false},
		{"TraceParent", m.TraceParent, maxNameBytes, false},
		{"TraceState", m.TraceState, maxTraceStateBytes, false},
	} {
		if f.required && f.value == "" {
			return fmt.Errorf("%s is empty", f.name)
		}
		if err := text.Check(f.name, f.value, f.limit); err != nil {
			return err
		}
	}
	switch {
	case len(m.Payload) > payloadLimit:
		return tooLong("Payload", len(m.Payload), payloadLimit)
	case m.Version < 1 || m.Version > math.MaxInt32:
		return fmt.Errorf("the Version is %d; it must be from 1 to %d", m.Version, math.MaxInt32)
	case m.AggregateVersion < 0:
		return fmt.Errorf("AggregateVersion is %d; it must not be negative", m.AggregateVersion)
	case m.AggregateVersion > 0 && m.AggregateID == "":
		return errors.New("AggregateVersion needs an AggregateID")
	case m.Unordered && m.Key != "":
		return errors.New("both Key and Unordered are set; choose one")
	case !m.ExpiresAt.IsZero() && !m.ExpiresAt.Truncate(time.Microsecond).After(m.AvailableAt):
		return errors.New("ExpiresAt must be after AvailableAt, or the event could never be sent")
	}
	return cmp.Or(text.CheckEnds("Source", m.Source), text.CheckEnds("Type", m.Type), text.CheckEnds("Topic", m.Topic),
		checkTime("OccurredAt", m.OccurredAt), checkTime("AvailableAt", m.AvailableAt), checkTime("ExpiresAt", m.ExpiresAt),
		checkHeaders(m.Headers), m.checkCloudEvent())
}

func headerBytes(headers map[string]string) int {
	size := 0
	for name, value := range headers {
		size += len(name) + len(value)
	}
	return size
}

func checkHeaders(headers map[string]string) error {
	if size := headerBytes(headers); size > maxHeaderBytes {
		return tooLong("Headers", size, maxHeaderBytes)
	}
	for name, value := range headers {
		if name == "" {
			return errors.New("a name in Headers is empty")
		}
		if err := cmp.Or(text.Check("a name in Headers", name, maxNameBytes), text.Check("a value in Headers", value, maxHeaderBytes)); err != nil {
			return err
		}
		if wire.Reserved(name) {
			return fmt.Errorf("the entry Headers[%q] would replace a header that Postern sets", name)
		}
	}
	return nil
}

// checkTime keeps to the years that RFC 3339 can write.
func checkTime(field string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return fmt.Errorf("%s is in the year %d; it must be from 1 to 9999", field, year)
	}
	return nil
}

func tooLong(field string, size, limit int) error {
	return fmt.Errorf("%s is %d bytes; the limit is %d", field, size, limit)
}
