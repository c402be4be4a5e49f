package outboxdb

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// Stretch is the positions above After and up to Until, or if Only is not nil, those.
type Stretch struct {
	After, Until int64
	Only         []int64
}

// NextStretch returns the first part of one that has at most so many rows of the log.
func NextStretch(tx *bounded.Tx, s Stretch, rows int) (Stretch, error) {
	err := tx.Row(`SELECT coalesce((SELECT position FROM @schema@.outbox WHERE position > @after::bigint AND position <= @until::bigint
		ORDER BY position OFFSET @rows::integer - 1 LIMIT 1), @until)`, bounded.Args{"after": s.After, "until": s.Until, "rows": rows}).Scan(&s.Until)
	return s, err
}

func (s Stretch) sql(w *bounded.Where) string {
	if s.Only != nil {
		return `position = ANY(` + w.Arg(s.Only) + `::bigint[])`
	}
	return `position > ` + w.Arg(s.After) + `::bigint AND position <= ` + w.Arg(s.Until) + `::bigint`
}

// Standing is what a backfill makes of an event.
type Standing string

// An event has the first of these that applies.
const (
	Present     Standing = "present"      // the other route has it
	Erased      Standing = "erased"       // it has no payload left
	Withdrawn   Standing = "withdrawn"    // it is cancelled or expired
	Discarded   Standing = "discarded"    // or about to be
	SecondTopic Standing = "second topic" // its stored id is made from its topic
	Timer       Standing = "timer"        // it is delayed, and not yet sent
	Fired       Standing = "fired"        // it was delayed
	Plain       Standing = ""
)

// Source is an event that a backfill has selected.
type Source struct {
	// Origin is its place in its key's order.
	Position, Origin int64
	Key              string
	// Old means that it was enqueued before the time up to which retention has deleted.
	Old      bool
	Size     int
	Standing Standing
}

// Copying says what a backfill copies, and where to.
type Copying struct {
	Route string
	// Topic is empty if the copies keep their own.
	Topic string
	// Discarded takes in the events that were.
	Discarded bool
	// Absent is a position up to which the route is taken to have none of the events.
	Absent int64
}

// Sources returns, in order, the events of a stretch that match what a filter asks of the log's own columns.
func (c Copying) Sources(tx *bounded.Tx, f Filter, s Stretch) (sources []Source, err error) {
	f.Statuses, f.Cause = nil, ""
	w := f.where()
	in := s.sql(w)
	// The view is dear, so it is asked only about events that may have been given up.
	rows, err := tx.Raw.Query(tx.Context(), tx.Schema.SQL(`
		SELECT position, coalesce(origin, position), coalesce(partition_key, ''),
			(created_at < (SELECT deleted_until FROM @schema@.outbox_horizon)) IS TRUE, size, CASE
			WHEN position > `+w.Arg(c.Absent)+`::bigint
				AND EXISTS (SELECT FROM @schema@.outbox n WHERE n.route = `+w.Arg(c.Route)+` AND n.id = o.id OFFSET 0) THEN '`+string(Present)+`'
			WHEN content_type = '`+erasedType+`' THEN '`+string(Erased)+`'
			WHEN status IN ('CANCELLED', 'EXPIRED') OR expires_at <= now() THEN '`+string(Withdrawn)+`'
			WHEN NOT `+w.Arg(c.Discarded)+`::boolean AND (status = 'DISCARDED'
				OR position IN (SELECT position FROM @schema@.outbox_request WHERE `+in+` AND action = 'discard')) THEN '`+string(Discarded)+`'
			WHEN strpos(headers, '"`+wire.CopyHeader+`"') > 0 AND `+w.Arg(c.Topic)+` NOT IN ('', topic) THEN '`+string(SecondTopic)+`'
			WHEN available_at > created_at THEN CASE WHEN status = 'PUBLISHED' THEN '`+string(Fired)+`' ELSE '`+string(Timer)+`' END
			ELSE '' END
		FROM (SELECT position, origin, partition_key, created_at, available_at, expires_at, id, content_type, headers, topic,
				octet_length(payload) + coalesce(octet_length(headers), 0) AS size,
				CASE WHEN available_at > created_at OR position IN (SELECT position FROM @schema@.outbox_outcome WHERE `+in+`)
					THEN (SELECT e.status FROM @schema@.outbox_event e WHERE e.position = o.position) END AS status
			FROM @schema@.outbox o WHERE `+in+` AND (`+w.String()+`) IS TRUE ORDER BY position OFFSET 0) o`), w.Args)
	if err != nil {
		return nil, err
	}
	var next Source
	_, err = pgx.ForEachRow(rows, []any{&next.Position, &next.Origin, &next.Key, &next.Old, &next.Size, (*string)(&next.Standing)}, func() error {
		sources = append(sources, next)
		return nil
	})
	return sources, err
}

// Positions returns those of the sources: of all, or of those with one of some standings.
func Positions(sources []Source, only ...Standing) []int64 {
	positions := make([]int64, 0, len(sources))
	for _, s := range sources {
		if len(only) == 0 || slices.Contains(only, s.Standing) {
			positions = append(positions, s.Position)
		}
	}
	return positions
}

// TouchTimers makes a cancel or a move of these timers end first, or else find their copies.
// A lock would not tell a transaction above READ COMMITTED that it has missed one.
// With pass, it does not wait for those that are locked, and returns them.
func TouchTimers(tx *bounded.Tx, positions []int64, pass bool) (locked []int64, err error) {
	these := `SELECT position FROM @schema@.outbox WHERE position = ANY(@positions::bigint[]) ORDER BY position FOR NO KEY UPDATE`
	if pass {
		these += ` SKIP LOCKED`
	}
	return bounded.Values[int64](tx, `WITH touched AS (
			UPDATE @schema@.outbox SET tracestate = tracestate WHERE position = ANY(ARRAY(`+these+`)) RETURNING position)
		SELECT position FROM @schema@.outbox WHERE position = ANY(@positions) EXCEPT TABLE touched ORDER BY 1`, bounded.Args{"positions": positions})
}

// copiedColumns are those that a copy takes as they are.
const copiedColumns = `id, source, event_type, event_version, partition_key, tenant_id, aggregate_type, aggregate_id,
	aggregate_version, content_type, correlation_id, causation_id, traceparent, tracestate, occurred_at, available_at,
	expires_at, headers, payload`

// Copy stores copies of the sources that are still there, in order, at the reserved positions above
// after, and counts those that the route did not have. If shaped is not nil, it has the row to store for each.
//
// A copy keeps its time of enqueue, so that a consumer which has forgotten the event does not
// take it for a new one. That of a timer which has fired is its due time: it is a timer no more.
func (c Copying) Copy(tx *bounded.Tx, sources []Source, shaped []NewRow, after int64) (int64, error) {
	args := bounded.Args{"after": after, "route": c.Route, "topic": c.Topic, "positions": Positions(sources), "fired": Positions(sources, Fired)}
	from := `SELECT position, origin, created_at, coalesce(nullif(@topic::text, ''), topic) AS topic, ` + copiedColumns + `
		FROM @schema@.outbox WHERE position = ANY(@positions::bigint[]) ORDER BY position`
	if shaped != nil {
		payloads := make([][]byte, len(shaped))
		for i := range shaped {
			payloads[i] = append([]byte{}, shaped[i].Payload...)
		}
		list, err := json.Marshal(shaped)
		if err != nil {
			return 0, err
		}
		args["list"], args["payloads"] = string(list), payloads
		from = `SELECT was.*, topic, ` + strings.Replace(copiedColumns, "payload", "body AS payload", 1) + `
			FROM ROWS FROM (unnest(@positions::bigint[]), json_array_elements(@list::json), unnest(@payloads::bytea[])) l (at, fields, body),
				json_populate_record(NULL::@schema@.outbox, fields),
				LATERAL (SELECT position, origin, created_at FROM @schema@.outbox WHERE position = at OFFSET 0) was ORDER BY at`
	}
	insert := `INSERT INTO @schema@.outbox (position, origin, created_at, route, topic, ` + copiedColumns + `)
		SELECT @after::bigint + row_number() OVER (), coalesce(origin, position),
			CASE WHEN position IN (SELECT unnest(@fired::bigint[])) THEN greatest(available_at, created_at) ELSE created_at END,
			@route, topic, ` + copiedColumns + `
		FROM (` + from + ` OFFSET 0) o`
	// ON CONFLICT is too dear for every batch.
	if err := tx.ExecAll(nil, `SAVEPOINT copies`); err != nil {
		return 0, err
	}
	copied, err := tx.Exec(insert, args)
	if pg.SQLState(err) != "23505" {
		return copied, err
	}
	if err := tx.ExecAll(nil, `ROLLBACK TO copies`); err != nil {
		return 0, err
	}
	if copied, err = tx.Exec(insert+` ON CONFLICT DO NOTHING`, args); err != nil {
		return 0, err
	}
	// That would also pass over a position which half of an interrupted batch has taken late.
	there, err := CountRows(tx, &Stretch{After: after, Until: after + int64(len(sources))})
	if err == nil && there != copied {
		err = errors.New("an interrupted batch was still being stored")
	}
	return copied, err
}

// Topics returns those of up to 2,000 of a route's events, in order.
func Topics(tx *bounded.Tx, route string) ([]string, error) {
	return bounded.Values[string](tx, `SELECT DISTINCT topic FROM (
		SELECT topic FROM @schema@.outbox WHERE route = @route ORDER BY id DESC LIMIT 2000) o ORDER BY 1`, bounded.Args{"route": route})
}

// HasCommands reports whether a route carries workflow commands.
func HasCommands(tx *bounded.Tx, route string) (bool, error) {
	return bounded.Value[bool](tx, `SELECT EXISTS (SELECT FROM @schema@.workflow_record WHERE route = @route)`, bounded.Args{"route": route})
}
