package relay

import (
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pause"
)

// origin is an event's lane, before pauses are looked at.
type origin struct {
	lane   lanes.ID
	tenant string
}

// originOf names a row's lane. The message is nil if it has not been decoded.
func originOf[M any](route *Route[M], messages Messages[M], row *outboxdb.Row, message *M) (o origin) {
	o = origin{lanes.ID{Name: row.Topic, Tenant: row.Tenant}, row.Tenant}
	if route.Lane == nil {
		return o
	}
	if message == nil {
		message, _ = messages.Decode(row, Delivery{Route: route.Name})
	}
	if message != nil {
		if name := route.Lane(message); name != "" {
			o.lane = lanes.ID{Name: name}
		}
	}
	return o
}

// pauses are the lanes and tenants of a route that operators have paused.
type pauses struct{ pause.Set }

// lane returns where an event goes. A paused tenant's part of a shared lane is a lane of its own.
func (p pauses) lane(o origin) lanes.ID {
	if len(p.Tenants) > 0 && p.HasTenant(o.tenant) {
		o.lane.Tenant = o.tenant
	}
	return o.lane
}
