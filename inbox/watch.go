package inbox

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/stall"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wake"
)

// watcher is an instance's own heartbeat, and tells of its work that is not moving. One
// loop looks and logs, so that it goes on while the other waits for the database.
type watcher struct {
	*run
	id                                string
	watch                             *stall.Watch
	consumerLog, instanceLog, laneLog *stall.Log
	// report is the latest, for the heartbeat to store.
	report atomic.Pointer[stall.Report]
	// parked is what the heartbeat last learned of stalls among the parked messages.
	parked atomic.Pointer[[]inboxdb.StalledLane]
}

// watchForStalls runs until ctx ends.
func (r *run) watchForStalls(ctx context.Context) {
	host, _ := os.Hostname() // Only a label.
	w := &watcher{
		run: r, id: text.Storable(host, maxNameBytes) + "-" + strings.ToLower(rand.Text()[:8]), watch: stall.NewWatch(),
		consumerLog: stall.NewLog(r.cfg.Logger, "inbox consumer", "name"),
		instanceLog: stall.NewLog(r.cfg.Logger, "inbox instance", "instance"), laneLog: stall.NewLog(r.cfg.Logger, "inbox lane", "lane"),
	}
	w.report.Store(&stall.Report{})
	w.parked.Store(new([]inboxdb.StalledLane))
	var beating sync.WaitGroup
	beating.Go(func() { w.beat(ctx) })
	for wake.Sleep(ctx, pollInterval) {
		w.look(time.Now())
	}
	beating.Wait()
}

func (w *watcher) look(now time.Time) {
	report, finishedAt := w.queue.observe(now, w.watch, w.caller.outages(now))
	stalledLanes, stalled := report.StalledLanes(), map[string]stall.Event{}
	for _, e := range stalledLanes {
		if now.Sub(finishedAt) >= stall.After && (report.Stalled.ID == "" || e.Since.Before(report.Stalled.Since)) {
			report.Stalled, stalled[w.id] = e, e
		}
	}
	whole := map[string]stall.Event{}
	for i, l := range *w.parked.Load() {
		if _, told := stalledLanes[l.Name()]; !told && i < stall.MaxLanes {
			stalledLanes[l.Name()] = l.Event
		}
		if i == 0 && l.Whole {
			whole[w.cfg.Name] = l.Event
		}
	}
	w.consumerLog.Tell(now, whole)
	w.instanceLog.Tell(now, stalled)
	w.laneLog.Tell(now, stalledLanes)
	w.report.Store(&report)
}

// observe shows the lanes to a watch, and returns its report and when a message last had an outcome.
// outages are those of an effect's calls.
func (q *queue) observe(now time.Time, watch *stall.Watch, outages []lanes.Sample) (stall.Report, time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	oldest := map[lanes.ID]stall.Event{}
	if q.noteStarving(now); q.starved != nil {
		s := q.starved
		oldest[q.scheduler.Lane(s.lane).ID] = stall.Event{ID: s.name.ID, Source: s.name.Source, Since: s.since}
	}
	for t := q.all.oldest; t != nil; t = t.newer {
		if _, known := oldest[t.item.Lane.ID]; !known && t.unwanted() == nil {
			oldest[t.item.Lane.ID] = stall.Event{ID: t.name.ID, Source: t.name.Source, Since: t.since}
		}
	}
	watch.Observe(now, func(yield func(lanes.Sample) bool) {
		for l, s := range q.scheduler.Samples(now) {
			// The scheduler knows when a lane's messages are only behind other lanes'.
			_, has := oldest[s.ID]
			s.Waiting = has && (s.Waiting || l.Len() == 0)
			if s.Paused, s.Backlog = s.Paused || q.paused && q.databaseErr == nil, q.backlogs.lanes[l] != nil; !yield(s) {
				return
			}
		}
		slices.Values(outages)(yield)
	})
	return watch.Report(oldest), q.finishedAt
}

// beat stores the heartbeat: each second while there is trouble, so as to hear operators.
func (w *watcher) beat(ctx context.Context) {
	var (
		at                time.Time // of the last regular one
		judgeAt           time.Time // when the parked messages are next looked at
		troubled, failing bool
	)
	for ok := true; ok; ok = wake.Sleep(ctx, pollInterval) {
		report := *w.report.Load()
		regular := time.Since(at) >= heartbeatInterval
		if !regular && !troubled && report.Empty() {
			continue
		}
		var toPark []string
		err := w.inTxAnyhow(ctx, func(tx *transaction) (err error) {
			toPark, err = w.store.Beat(tx, w.id, report)
			return err
		})
		if err == nil && regular && time.Now().After(judgeAt) {
			judgeAt, err = w.judgeParked(ctx)
		}
		if err != nil && !failing && ctx.Err() == nil && w.queue.trouble() == nil { // The poll tells of an outage.
			w.cfg.Logger.Warn("inbox cannot store its heartbeat; it keeps trying", "reason", redact.Text(err))
			failing = true
		}
		if failing = failing && err != nil; err != nil {
			continue
		}
		if troubled = !report.Empty(); regular {
			at = time.Now()
		}
		w.obey(ctx, report, toPark)
	}
	if !at.IsZero() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pollInterval)
		defer cancel()
		_ = w.inTx(ctx, func(tx *transaction) error { return w.store.Leave(tx, w.id) }) // If this fails, the row expires.
	}
}

// judgeParked finds the stalls among the parked messages, and returns when to do so again. That
// may read all that a busy consumer has finished in a minute, so it gets a fiftieth of the time.
func (w *watcher) judgeParked(ctx context.Context) (again time.Time, err error) {
	var took time.Duration
	err = w.inTxAnyhow(ctx, func(tx *transaction) error {
		began := time.Now()
		stalled, err := w.store.Stalls(tx)
		if took = time.Since(began); err == nil {
			w.parked.Store(&stalled)
		}
		return err
	})
	return time.Now().Add(50 * took), err
}
