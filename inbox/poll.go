package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/redact"
)

const (
	pollInterval      = time.Second
	heartbeatInterval = 10 * time.Second
)

// poll follows what other instances and operators do, and queues due retries.
// Every instance polls; the key's lock decides which one handles a message.
func (r *run) poll(ctx context.Context) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	defer residents.move(r, inboxdb.Address{})
	var heartbeat time.Time
	for failing := false; ; {
		beat := time.Since(heartbeat) >= heartbeatInterval
		r.pollLoop.begin(1, statementTimeout)
		err := r.pollOnce(ctx, beat)
		r.pollLoop.end()
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, core.ErrSchema) && heartbeat.IsZero():
			return err
		case err != nil && !failing:
			r.cfg.Logger.Warn("inbox cannot use its database; it keeps trying", "reason", redact.Text(err))
		case err == nil && failing:
			r.cfg.Logger.Info("inbox can use its database again")
		}
		r.queue.setDatabaseError(err)
		if failing = err != nil; beat && !failing {
			heartbeat = time.Now()
		}
		if r.awaitPoll(ctx, ticker.C, failing); ctx.Err() != nil {
			return nil
		}
	}
}

func (r *run) pollOnce(ctx context.Context, beat bool) error {
	var (
		name   string
		more   bool
		paused pause.Set
		due    []inboxdb.DueMessage
		gaps   []inboxdb.Gap
	)
	run, limit, queued := r.cfg.BatchSize, r.queue.due.limit, r.queue.queuedDue
	if r.caller != nil {
		run, limit, queued = 1, r.caller.window, r.caller.listed
	} else if r.unbatched.Load() {
		run = 1
	}
	err := r.inTxPastHandlers(ctx, func(tx *transaction) (err error) {
		if beat {
			name, err = r.store.Heartbeat(tx)
		}
		if err == nil {
			err = r.locate(tx, beat)
		}
		if err == nil && r.cfg.HoldEarly {
			gaps, err = r.store.NewGaps(tx, r.cfg.GapTimeout)
		}
		if err == nil {
			due, more, paused, err = r.store.Due(tx, limit, run, queued())
		}
		return err
	})
	if err != nil {
		return err
	}
	if beat {
		r.noticeName(name)
	}
	for _, gap := range gaps {
		r.cfg.Logger.Error("inbox message waits for an aggregate version that has not come",
			"event_id", gap.EventID, "source", gap.Source, "aggregate_type", gap.AggregateType, "aggregate_id", gap.AggregateID,
			"missing_version", gap.Missing, "waiting_version", gap.Waiting)
		if r.cfg.Hooks.Gap != nil {
			r.cfg.Hooks.Gap(Gap(gap))
		}
	}
	if r.local.found, r.local.more = len(due) > 0, more; r.caller != nil {
		// A pause stops calls, but not what stores messages or records results.
		due, paused = r.caller.offer(due, paused), pause.Set{}
	}
	if !paused.SameParts(r.paused) {
		r.queue.pauseLanes(paused.Covers)
	}
	r.paused = paused
	r.queue.pushDue(ctx, due, run, more, paused.Whole)
	return nil
}
