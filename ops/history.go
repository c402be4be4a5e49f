package ops

import (
	"context"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

const historySteps = 60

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
	var events []outboxdb.Sampled
	err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		events, err = outboxdb.SampleHistory(tx, start)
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
func (p *Point) count(events []outboxdb.Sampled, status Status) {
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
		case e.Status == outboxdb.Scheduled || e.DueAt.After(status.At):
		case e.SettledAt == nil || e.SettledAt.After(status.At):
			if e.DueAt.After(p.End) {
				waiting -= e.Weight
			}
		case within(*e.SettledAt) && string(e.Status) == StatusPublished:
			p.Published += e.Weight
		case e.DueAt.Before(p.End) && !e.SettledAt.Before(p.End):
			p.Backlog += e.Weight
		}
	}
	p.Backlog += min(max(waiting, 0), oldEnough)
}
