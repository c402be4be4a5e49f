package outboxdb

import (
	"context"
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/cursor"
)

const supersedeSQL = `UPDATE @schema@.relay_instance i SET former = f.names FROM (
	SELECT array_agg(coalesce($2::text::jsonb ->> route, '') ORDER BY n) AS names
	FROM @schema@.relay_instance, unnest(routes) WITH ORDINALITY r (route, n) WHERE id = $1::text
) f WHERE i.id = $1::text AND i.former <> f.names`

// Supersede stores the former name of each of an instance's routes that has one. For as
// long as the instance lives, no relay serves those, and their replays go to the new names.
func (db *DB) Supersede(ctx context.Context, instance string, formerly map[string]string) error {
	names, err := json.Marshal(formerly)
	if err != nil {
		return err
	}
	return db.call(ctx, db.control, callTimeout, into(), supersedeSQL, instance, string(names))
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
// former name, and returns their positions, in order. locked has the timers that it has left
// behind for an open cancel or move; [DB.Overtaken] finds those again.
func (db *DB) Adopt(ctx context.Context, former, route string, positions []int64) (adopted, locked []int64, err error) {
	// Each row is written anew, with its indexes.
	timeout := callTimeout + time.Duration(len(positions))*10*rowTimeout
	err = db.call(ctx, db.loads, timeout, into(&adopted, &locked), `SELECT * FROM @schema@.outbox_adopt($1::text, $2::text, $3::bigint[])`, former, route, positions)
	return adopted, locked, err
}

// AnyUnlocked reports whether one of the timers that [DB.Adopt] left could be adopted now.
func (db *DB) AnyUnlocked(ctx context.Context, positions []int64) (unlocked bool, err error) {
	err = db.call(ctx, db.loads, callTimeout, into(&unlocked), `SELECT EXISTS (SELECT FROM unnest($1::bigint[]) p,
		LATERAL (SELECT FROM @schema@.outbox WHERE position = p FOR NO KEY UPDATE SKIP LOCKED) o)`, positions)
	return unlocked, err
}
