package outboxdb

import (
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/merge"
	"github.com/postern/postern/internal/pg/bounded"
)

// scanRows is how much of the log one statement of a scan goes through.
const scanRows = 50_000

// Scan goes through those of a route's events that have an order: they have a key, and no delay.
type Scan struct {
	Backfill
	Stretch
	// Sent selects the events that were delivered, and not those that are to be.
	Sent bool
	// ExceptCopiesAbove, if set, leaves out the copies above that position, but for those of timers.
	ExceptCopiesAbove int64
	// Keys, if set, are the only ones wanted.
	Keys []string
}

// Next passes on the events of some of the stretch, and takes that part off it.
func (s *Scan) Next(tx *bounded.Tx, each func(key string, e merge.Event)) error {
	w := bounded.NewWhere()
	w.Args["route"], w.Args["from"] = s.Route, s.From
	var mark, low int64
	err := tx.Row(`SELECT coalesce(max(high_water), 0), least(coalesce(max(high_water), 0),
			(SELECT min(first) - 1 FROM @schema@.outbox_gap WHERE route = @route),
			CASE WHEN @first::boolean THEN (SELECT min(position + 0) - 1 FROM @schema@.outbox_parked WHERE route = @route AND line IS NOT NULL) ELSE 0 END)
		FROM (SELECT high_water FROM @schema@.outbox_checkpoint WHERE route = @route ORDER BY n DESC LIMIT 1) c`,
		bounded.Args{"route": s.Route, "first": s.After == 0 && !s.Sent}).Scan(&mark, &low)
	if s.Sent {
		s.Until = min(s.Until, mark)
	} else {
		s.After = max(s.After, low)
	}
	if err != nil || s.After >= s.Until {
		return err
	}
	part, err := NextStretch(tx, s.Stretch, scanRows)
	if err != nil {
		return err
	}
	in, state := part.sql(w), `(p.line IS NOT NULL OR NOT passed)`
	if s.Sent {
		state = `passed AND p.line IS NULL AND o.position NOT IN (SELECT position FROM @schema@.outbox_outcome WHERE ` + in + ` AND (discarded_by IS NOT NULL OR expired))`
	}
	const fired = `(origin IS NOT NULL AND available_at = created_at) IS TRUE`
	if s.ExceptCopiesAbove > 0 {
		w.And(`(origin IS NULL OR position <= ` + w.Arg(s.ExceptCopiesAbove) + `::bigint OR ` + fired + `)`)
	}
	if s.Keys != nil {
		w.And(`partition_key IN (SELECT unnest(` + w.Arg(s.Keys) + `::text[]))`)
	}
	rows, err := tx.Raw.Query(tx.Context(), tx.Schema.SQL(`
		SELECT o.partition_key, o.position, coalesce(p.line, 0), origin IS NULL, `+fired+`, (date_part('epoch', created_at) * 1e6)::bigint,
			coalesce(origin, (SELECT coalesce(t.origin, t.position) FROM @schema@.outbox t WHERE t.route = @from AND t.id = o.id), o.position)
		FROM (SELECT position, origin, id, partition_key, created_at, available_at FROM @schema@.outbox WHERE `+in+`
			AND (route = @route AND partition_key IS NOT NULL AND (available_at > created_at) IS NOT TRUE AND `+w.String()+`) IS TRUE OFFSET 0) o
		LEFT JOIN LATERAL (SELECT line FROM @schema@.outbox_parked WHERE o.position <= `+w.Arg(mark)+`::bigint AND position = o.position OFFSET 0) p ON true,
			@schema@.outbox_passed(@route, `+w.Arg(mark)+`::bigint, o.position)
		WHERE `+state), w.Args)
	if err != nil {
		return err
	}
	var key string
	var e merge.Event
	_, err = pgx.ForEachRow(rows, []any{&key, &e.Position, &e.Line, &e.Live, &e.Fired, &e.At, &e.Origin}, func() error {
		each(key, e)
		return nil
	})
	s.After = part.Until
	return err
}

// Block is the positions above Last-Width and up to Last. Writers that were at work when it
// was reserved may have its first few.
type Block struct {
	Last  int64 `json:"last"`
	Width int64 `json:"width"`
}

// Reserve takes a block, which all that enqueue from then on will follow.
func Reserve(tx *bounded.Tx, width int64) (Block, error) {
	last, err := bounded.Value[int64](tx, `SELECT @schema@.outbox_reserve(@width::bigint)`, bounded.Args{"width": width})
	return Block{last, width}, err
}

// Used returns the position after which the block is empty.
func (b Block) Used(tx *bounded.Tx) (int64, error) {
	return bounded.Value[int64](tx, `SELECT greatest(max(position), @start::bigint) FROM @schema@.outbox WHERE position <= @last::bigint`,
		bounded.Args{"start": b.Last - b.Width, "last": b.Last})
}

// CountRows counts the log's rows in some of a stretch, and takes that part off it.
func CountRows(tx *bounded.Tx, s *Stretch) (n int64, err error) {
	err = tx.Row(`SELECT count(*), CASE WHEN count(*) < @rows::integer THEN @until::bigint ELSE max(position) END FROM (
		SELECT position FROM @schema@.outbox WHERE position > @after::bigint AND position <= @until ORDER BY position LIMIT @rows) o`,
		bounded.Args{"after": s.After, "until": s.Until, "rows": scanRows}).Scan(&n, &s.After)
	return n, err
}

// Move gives events of the held route the positions from first on, as pending. One that
// awaits a discard stays where it is.
func (b Backfill) Move(tx *bounded.Tx, moves []merge.Move, first int64) error {
	var old, fresh, origins []int64
	for _, m := range moves {
		old = append(old, m.Position)
	}
	discards, err := WaitingDiscards(tx, old)
	if err != nil {
		return err
	}
	for i, m := range moves {
		if discards[m.Position] == 0 {
			fresh, origins = append(fresh, first+int64(i)), append(origins, m.Origin)
		}
	}
	old = slices.DeleteFunc(old, func(p int64) bool { return discards[p] != 0 })
	const these = `position = ANY(@old::bigint[])`
	const paired = ` FROM unnest(@old::bigint[], @fresh::bigint[], @origins::bigint[]) m (old, fresh, origin) WHERE o.position = m.old`
	return tx.ExecAll(bounded.Args{"route": b.Route, "old": old, "fresh": fresh, "origins": origins},
		`SELECT @schema@.outbox_keep_attempts(@route, @old::bigint[])`,
		`DELETE FROM @schema@.outbox_parked WHERE `+these,
		`DELETE FROM @schema@.outbox_request WHERE `+these,
		`DELETE FROM @schema@.outbox_outcome WHERE `+these,
		`UPDATE @schema@.outbox_history o SET position = m.fresh`+paired+` AND o.`+these,
		`INSERT INTO @schema@.outbox_vacated SELECT position, created_at FROM @schema@.outbox WHERE `+these+` ON CONFLICT DO NOTHING`,
		`UPDATE @schema@.outbox o SET position = m.fresh, origin = coalesce(o.origin, m.origin)`+paired+` AND o.`+these)
}
