package outboxdb

import (
	"context"
	"time"

	"github.com/postern/postern/internal/cursor"
)

// Supersede keeps other relays off the former names of an instance's routes, for
// as long as the instance lives.
func (db *DB) Supersede(ctx context.Context, instance string, former []string) error {
	return db.call(ctx, db.control, callTimeout, into(),
		`UPDATE @schema@.relay_instance SET former = $2::text[] WHERE id = $1::text AND former <> $2::text[]`, instance, former)
}

// Overtaken returns the positions, up to passed, that are undelivered under a
// route's former name. Its error is [Outbid] while that name has a holder.
func (db *DB) Overtaken(ctx context.Context, former string, passed int64, timeout time.Duration) (ranges []cursor.Range, err error) {
	var positions []int64
	err = db.call(ctx, db.loads, timeout, into(&positions), `SELECT @schema@.outbox_overtaken($1::text, $2::bigint)`, former, passed)
	for _, p := range positions {
		ranges = cursor.Extend(ranges, p)
	}
	return ranges, err
}

// Adopt gives a route the undelivered ones of some rows that it has read under its
// former name, and returns their positions, in order.
func (db *DB) Adopt(ctx context.Context, former, route string, positions []int64) (adopted []int64, err error) {
	// Each row is written anew, with its indexes.
	timeout := callTimeout + time.Duration(len(positions))*10*rowTimeout
	err = db.call(ctx, db.loads, timeout, into(&adopted), `SELECT @schema@.outbox_adopt($1::text, $2::text, $3::bigint[])`, former, route, positions)
	return adopted, err
}
