package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// holdBack pauses the Kafka consumer for longer than the inbox remembers, from a
// tenth of the way into the run. Repeats of what it had handled wait in the topic
// meanwhile, and outlive their rows.
func (o *operator) holdBack(ctx, breaking context.Context) {
	if o.hold == 0 || !testenv.Sleep(breaking, o.duration/10) {
		return
	}
	insist := func(do func(context.Context, ops.Target, ops.Audit) (ops.Result, error)) {
		for ok := true; ok; ok = testenv.Sleep(ctx, time.Second) {
			if _, err := do(ctx, ops.Target{Consumer: routeNames[kafkaRoute]}, routine); err == nil {
				return
			}
		}
	}
	insist(o.client.Pause)
	o.out.Printf("hold back: the %s consumer, for %v", routeNames[kafkaRoute], o.hold)
	testenv.Sleep(breaking, o.hold)
	insist(o.client.Resume)
}

// doubted is a message that the inbox has parked as a possible repeat.
type doubted struct {
	Consumer, ID string
	Payload      []byte
}

// review does what the runbook says of possible repeats: it looks in the
// application's own table, discards those that took effect, and retries the others.
// Each decision is written down first, for the checker.
func (o *operator) review(ctx context.Context) error {
	return o.database.do(ctx, func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, `SELECT consumer, event_id, payload FROM postern.inbox_parked
			WHERE status = 'DEAD' AND last_error_code = 'forgotten' ORDER BY id LIMIT 1000`)
		parked, err := pgx.CollectRows(rows, pgx.RowToStructByPos[doubted])
		if err != nil {
			return err
		}
		for r, name := range routeNames {
			var ids []string
			var fingerprints []int64
			for _, p := range parked {
				if p.Consumer == name {
					ids, fingerprints = append(ids, p.ID), append(fingerprints, fingerprint(p.ID, p.Payload))
				}
			}
			if ids == nil {
				continue
			}
			var repeats, firsts []string
			err := conn.QueryRow(ctx, `WITH judged AS (
					SELECT id, fingerprint, fingerprint IN (SELECT fingerprint FROM effect WHERE route = $1) AS repeat
					FROM unnest($2::text[], $3::bigint[]) p (id, fingerprint)
				), noted AS (INSERT INTO reviewed SELECT $1, fingerprint, repeat FROM judged)
				SELECT array_agg(id) FILTER (WHERE repeat), array_agg(id) FILTER (WHERE NOT repeat) FROM judged`,
				int(r), ids, fingerprints).Scan(&repeats, &firsts)
			if err != nil {
				return err
			}
			if repeats != nil {
				o.repair(ctx, o.client.Discard, ops.Filter{Consumer: name, IDs: repeats})
			}
			if firsts != nil {
				o.repair(ctx, o.client.Retry, ops.Filter{Consumer: name, IDs: firsts})
			}
		}
		return nil
	})
}
