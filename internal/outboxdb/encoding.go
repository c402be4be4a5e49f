package outboxdb

import (
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pgdb"
)

// storableBy returns c with error texts that conn's database can hold. One that it
// refused would fail every checkpoint of the route.
func (c *Checkpoint) storableBy(conn *pgx.Conn) *Checkpoint {
	if !pgdb.Narrow(conn) {
		return c
	}
	narrow := *c
	narrow.Outage, narrow.Parks = pgdb.ASCII(c.Outage), slices.Clone(c.Parks)
	for i := range narrow.Parks {
		p := &narrow.Parks[i]
		p.Code, p.Message = pgdb.ASCII(p.Code), pgdb.ASCII(p.Message)
	}
	return &narrow
}
