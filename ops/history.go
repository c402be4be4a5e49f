package ops

import (
	"context"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

const (
	historySteps = 60
	// historySample is the most rows that History reads from each part of the log.
	historySample = 1500
)

// History is the outbox's recent past, over all routes.
type History struct {
	// Points are the last 60 steps, oldest first. The last is still under way.
	Points []Point `json:"points"`
	// Estimated is true if the numbers are scaled up from a sample of the events.
	Estimated bool `json:"estimated"`
}

// Point is one step of a [History].
type Point struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	// Enqueued and Published count the events of the step, one per route.
	Enqueued  int64 `json:"enqueued"`
	Published int64 `json:"published"`
	// Backlog is the events due but undelivered at its end, parked ones included.
	Backlog int64 `json:"backlog"`
}

// sampled is an event that stands for Weight events of the log.
type sampled struct {
	Weight    int64
	Status    string
	CreatedAt time.Time
	DueAt     time.Time
	SettledAt *time.Time
}

// The events that matter are those enqueued in the window, from position "first",
// which a binary search finds; older ones that a route read in the window, from
// position "behind"; and still older ones that were parked. The first two parts
// are cut into strides, and one position is drawn from each: by a hash, because a
// fixed place would keep meeting the same route.
const historySQL = `
	WITH RECURSIVE log AS (
		SELECT min(position) AS low, max(position) + 1 AS high FROM @schema@.outbox
	), search (low, high) AS (
		SELECT low, high FROM log
		UNION ALL
		SELECT CASE WHEN m.early THEN (low + high) / 2 + 1 ELSE low END, CASE WHEN m.early THEN high ELSE (low + high) / 2 END
		FROM search, LATERAL (SELECT o.created_at < @start::timestamptz AS early FROM @schema@.outbox o
		                      WHERE o.position >= (low + high) / 2 ORDER BY o.position LIMIT 1) m
		WHERE low < high
	), bounds AS MATERIALIZED (
		SELECT s.first, log.high, greatest(log.low, least(s.first, (
			SELECT min(was.high_water) + 1 FROM @schema@.outbox_route r, LATERAL (SELECT coalesce((
				SELECT c.high_water FROM @schema@.outbox_checkpoint c
				WHERE c.route = r.route AND c.created_at < @start::timestamptz ORDER BY c.n DESC LIMIT 1), 0) AS high_water) was
			WHERE r.high_water > was.high_water))) AS behind
		FROM log, (SELECT max(low) AS first FROM search) s
	), drawn AS (
		SELECT p + abs(hashint8(p)::bigint) % least(stride, part.high - p) AS position, least(stride, part.high - p) AS weight
		FROM bounds b, LATERAL (VALUES (b.behind, b.first), (b.first, b.high)) part (low, high),
		     LATERAL (SELECT greatest(part.high - part.low, b.high - b.first) / @sample::bigint + 1 AS stride) s,
		     generate_series(part.low, part.high - 1, stride) p
		UNION ALL
		SELECT position, 1 FROM (
			SELECT d.position, d.settled_at FROM @schema@.outbox_outcome d
			WHERE d.position < (SELECT behind FROM bounds) ORDER BY d.position DESC LIMIT @sample::bigint
		) d WHERE d.settled_at >= @start::timestamptz
	)
	SELECT d.weight, e.status, e.created_at, greatest(e.created_at, e.available_at) AS due_at,
	       CASE e.status WHEN 'PUBLISHED' THEN coalesce(e.published_at, e.created_at)
	                     WHEN 'DISCARDED' THEN (SELECT settled_at FROM @schema@.outbox_outcome x WHERE x.position = d.position)
	       END AS settled_at
	FROM drawn d, LATERAL (SELECT e.created_at, e.available_at, e.status, e.published_at
	                       FROM @schema@.outbox_event e WHERE e.position = d.position OFFSET 0) e`

// History works out the backlog and throughput of the last hours from the log,
// back from the moment of a [Status]. It reads a few thousand rows at most, and
// needs nothing to have been running to take measurements.
func (c *Client) History(ctx context.Context, status Status, hours int) (History, error) {
	if hours < 1 || hours > 7*24 {
		return History{}, wrap("history", errorf(ErrInvalid, "%d hours are asked for; it must be from 1 to 168", hours))
	}
	// Whole minutes, since old checkpoints date events to the minute.
	step := time.Duration(hours) * time.Minute
	start := status.At.Truncate(step).Add(-(historySteps - 1) * step)
	var events []sampled
	err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		// The view would otherwise build a hash table for each row drawn.
		if _, err := tx.Exec(`SET LOCAL enable_hashjoin = off`, nil); err != nil {
			return err
		}
		events, err = bounded.Structs[sampled](tx, historySQL, bounded.Args{"start": start, "sample": historySample})
		return err
	})
	if err != nil {
		return History{}, wrap("history", err)
	}

	h := History{Points: make([]Point, historySteps)}
	for _, e := range events {
		h.Estimated = h.Estimated || e.Weight > 1
	}
	for i := range h.Points {
		p := &h.Points[i]
		p.Start, p.End = start.Add(time.Duration(i)*step), start.Add(time.Duration(i+1)*step)
		if i == historySteps-1 {
			p.End = status.At
		}
		p.count(events, status)
	}
	return h, nil
}

// count fills in a point. Its backlog is the events that were waiting at its end
// and have been settled since, plus those that are waiting still.
func (p *Point) count(events []sampled, status Status) {
	within := func(t time.Time) bool { return !t.Before(p.Start) && t.Before(p.End) }
	// The status has the exact number still waiting, and their greatest age, so
	// that a few of them show correctly even if the sample missed them.
	var waiting, oldEnough int64
	for _, r := range status.Routes {
		for _, part := range []struct {
			events int64
			age    Age
		}{{r.Pending, r.OldestPending}, {r.Failed + r.Dead + r.Held, r.OldestParked}} {
			if waiting += part.events; Age(status.At.Sub(p.End)) <= part.age {
				oldEnough += part.events
			}
		}
	}
	for _, e := range events {
		if within(e.CreatedAt) {
			p.Enqueued += e.Weight
		}
		switch {
		case e.Status == scheduled || e.DueAt.After(status.At):
		case e.SettledAt == nil || e.SettledAt.After(status.At):
			if e.DueAt.After(p.End) {
				waiting -= e.Weight
			}
		case within(*e.SettledAt) && e.Status == published:
			p.Published += e.Weight
		case e.DueAt.Before(p.End) && !e.SettledAt.Before(p.End):
			p.Backlog += e.Weight
		}
	}
	p.Backlog += min(max(waiting, 0), oldEnough)
}
