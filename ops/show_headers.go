package ops

import (
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/wire"
)

// describe takes a parked message's content type and attributes. Without content, it
// leaves neither headers nor payload.
func (d *Detail) describe(stored wire.Stored, content bool) {
	d.ContentType = string(stored.ContentType)
	headers := make(map[string]string, len(stored.Headers))
	for _, h := range stored.Headers {
		name, value := string(h[0]), string(h[1])
		if attribute, decoded, ok := wire.ReadHeader(name, value); ok {
			name, value = wire.Prefix+attribute, decoded
		} else if stored.ContentType == "" && strings.EqualFold(name, wire.ContentType) {
			d.ContentType = value
		}
		headers[name] = value
	}
	d.Headers = headers
	d.nameAttributes()
	d.EventVersion, _ = strconv.Atoi(d.Headers[wire.Prefix+wire.EventVersion]) // It may have none.
	if d.AggregateVersion == 0 {                                               // It has a column only under an order guard.
		d.AggregateVersion, _ = strconv.ParseInt(d.Headers[wire.Prefix+wire.AggregateVersion], 10, 64)
	}
	if at, err := time.Parse(time.RFC3339, d.Headers[wire.Prefix+wire.Time]); err == nil {
		d.OccurredAt = &at
	}
	if !content {
		d.Headers, d.Payload = nil, nil
	}
}

// nameAttributes gives each attribute its one name, and adds those of a payload
// in structured mode.
func (d *Detail) nameAttributes() {
	named := make(map[string]string, len(d.Headers))
	for name, value := range d.Headers {
		named[wire.Kafka.Rename(name)] = value
	}
	if wire.IsEnvelope(d.ContentType) {
		envelope, _ := wire.ReadEnvelope(d.Payload) // A bad one is shown as far as it can be read.
		for name, value := range envelope.Attributes {
			named[wire.Prefix+name] = value
		}
	}
	if len(named) > 0 {
		d.Headers = named
	}
}
