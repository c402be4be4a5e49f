package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/redact"
)

const (
	pollInterval      = time.Second
	heartbeatInterval = 10 * time.Second
	// maxDue is the most parked messages in the queue.
	maxDue = 256
)

// dueMessage names a parked message whose time has come.
type dueMessage struct {
	ID      int64  `json:"id"`
	Key     string `json:"partition_key"`
	Source  string `json:"source_service"`
	EventID string `json:"event_id"`
}

// poll follows what other instances and operators do, and queues due retries.
// Every instance polls; the key's lock decides which one handles a message.
func (r *run) poll(ctx context.Context) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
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
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		case <-r.pollNow:
		}
	}
}

func (r *run) pollOnce(ctx context.Context, beat bool) error {
	var (
		paused bool
		due    []dueMessage
		gaps   []Gap
	)
	err := r.store.inTx(ctx, func(tx *transaction) (err error) {
		if beat {
			err = r.store.heartbeat(tx, r.cfg.HoldEarly)
		}
		if err == nil && beat {
			err = r.noticeRename(tx)
		}
		if err == nil && r.cfg.HoldEarly {
			gaps, err = r.store.newGaps(tx, r.cfg.GapTimeout)
		}
		if err == nil {
			paused, due, err = r.store.due(tx)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, gap := range gaps {
		r.cfg.Logger.Error("inbox message waits for an aggregate version that has not come",
			"event_id", gap.EventID, "source", gap.Source, "aggregate_type", gap.AggregateType, "aggregate_id", gap.AggregateID,
			"missing_version", gap.Missing, "waiting_version", gap.Waiting)
		if r.cfg.Hooks.Gap != nil {
			r.cfg.Hooks.Gap(gap)
		}
	}
	tasks := make([]*task, len(due))
	for i, d := range due {
		t := &task{lane: d.Key, claim: ctx, parked: d.ID, polled: d.ID, maxBatch: 1, arrival: arrival{Source: d.Source, ID: d.EventID}}
		t.item.Value, tasks[i] = t, t
	}
	r.queue.pushDue(tasks, paused)
	return nil
}

func (s *store) heartbeat(tx *transaction, holdEarly bool) error {
	if err := s.schema.Require(tx.queryRow(s.schema.VersionSQL())); err != nil {
		return err
	}
	if !holdEarly {
		// Nothing would release what was held while the guard was on.
		if err := tx.exec(s.schema.SQL(`UPDATE @schema@.inbox_parked
			SET early_since = NULL, last_error_code = NULL, next_attempt_at = now()
			WHERE consumer = `+presentName+` AND early_since IS NOT NULL`), s.consumer); err != nil {
			return err
		}
	}
	return tx.exec(s.schema.SQL(`INSERT INTO @schema@.inbox_consumer VALUES ($1::text, now())
		ON CONFLICT (consumer) DO UPDATE SET seen_at = now()`), s.consumer)
}

// newGaps marks and returns the messages that have now waited too long.
func (s *store) newGaps(tx *transaction, timeout time.Duration) (gaps []Gap, err error) {
	var list string
	err = tx.queryRow(s.schema.SQL(`WITH overdue AS (
			UPDATE @schema@.inbox_parked SET last_error_code = 'version_gap' WHERE id = ANY (ARRAY(
				SELECT id FROM @schema@.inbox_parked
				WHERE consumer = `+presentName+` AND last_error_code = 'early_version' AND early_since < now() - $2::text::interval
				LIMIT 1000 FOR UPDATE SKIP LOCKED))
			RETURNING id)
		SELECT coalesce(json_agg(json_build_object('Consumer', consumer, 'Source', source_service, 'EventID', event_id,
			'Tenant', tenant_id, 'AggregateType', aggregate_type, 'AggregateID', aggregate_id,
			'Missing', missing_version, 'Waiting', waiting_version)), '[]')::text
		FROM overdue JOIN @schema@.inbox_gap USING (id)`), s.consumer, interval(timeout)).Scan(&list)
	if err == nil {
		err = json.Unmarshal([]byte(list), &gaps)
	}
	return gaps, err
}

func (s *store) due(tx *transaction) (paused bool, due []dueMessage, err error) {
	var list string
	err = tx.queryRow(s.schema.SQL(`SELECT EXISTS (SELECT FROM @schema@.inbox_pause WHERE consumer = `+presentName+`),
		(SELECT coalesce(json_agg(p), '[]')::text FROM (
			SELECT id, partition_key, source_service, event_id FROM @schema@.inbox_parked
			WHERE consumer = `+presentName+` AND next_attempt_at <= now() ORDER BY next_attempt_at LIMIT $2::integer) p)`),
		s.consumer, maxDue).Scan(&paused, &list)
	if err == nil {
		err = json.Unmarshal([]byte(list), &due)
	}
	return paused, due, err
}
