package outboxdb

import (
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// storableBy returns c with error texts that conn's database can hold. One that it
// refused would fail every checkpoint of the route.
func (c *Checkpoint) storableBy(conn *pgx.Conn) *Checkpoint {
	if !pg.Narrow(conn) {
		return c
	}
	narrow := *c
	narrow.Outage, narrow.Parks = pg.ASCII(c.Outage), slices.Clone(c.Parks)
	for i := range narrow.Parks {
		p := &narrow.Parks[i]
		p.Code, p.Message = pg.ASCII(p.Code), pg.ASCII(p.Message)
	}
	return &narrow
}

// keysAsBytes is an expression for an array of keys, to be read with keysOf. pgx's
// parser of text arrays would replace the bytes in a SQL_ASCII key that are not UTF-8.
func keysAsBytes(array string) string {
	return `ARRAY(SELECT convert_to(key, pg_client_encoding()) FROM unnest(` + array + `) key)`
}

func keysOf(raw [][]byte) (keys []string) {
	for _, key := range raw {
		keys = append(keys, string(key))
	}
	return keys
}
