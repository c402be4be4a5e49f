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

// discarding parks a message so that an operator can discard it.
var discarding = &parking{outcome: Dead, code: "discard_requested", message: "an operator asked to discard it before it was parked"}

// watcher is an instance's own heartbeat, and tells of its work that is not moving. One
// loop looks and logs, so that it goes on while the other waits for the database.
type watcher struct {
	*run
	id                   string
	watch                *stall.Watch
	instanceLog, laneLog *stall.Log
	// report is the latest, for the heartbeat to store.
	report atomic.Pointer[stall.Report]
}

// watchForStalls runs until ctx ends.
func (r *run) watchForStalls(ctx context.Context) {
	host, _ := os.Hostname() // Only a label.
	w := &watcher{
		run: r, id: text.Storable(host, maxNameBytes) + "-" + strings.ToLower(rand.Text()[:8]), watch: stall.NewWatch(),
		instanceLog: stall.NewLog(r.cfg.Logger, "inbox instance", "instance"), laneLog: stall.NewLog(r.cfg.Logger, "inbox lane", "lane"),
	}
	w.report.Store(&stall.Report{})
	var beating sync.WaitGroup
	beating.Go(func() { w.beat(ctx) })
	for wake.Sleep(ctx, pollInterval) {
		w.look(time.Now())
	}
	beating.Wait()
}

func (w *watcher) look(now time.Time) {
	report, finishedAt := w.queue.observe(now, w.watch)
	stalledLanes, stalled := report.StalledLanes(), map[string]stall.Event{}
	for _, e := range stalledLanes {
		if now.Sub(finishedAt) >= stall.After && (report.Stalled.ID == "" || e.Since.Before(report.Stalled.Since)) {
			report.Stalled, stalled[w.id] = e, e
		}
	}
	w.instanceLog.Tell(now, stalled)
	w.laneLog.Tell(now, stalledLanes)
	w.report.Store(&report)
}

// observe shows the lanes to a watch, and returns its report and when a message last had an outcome.
func (q *queue) observe(now time.Time, watch *stall.Watch) (stall.Report, time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	oldest := map[lanes.ID]stall.Event{}
	for t := q.all.oldest; t != nil; t = t.newer {
		if _, known := oldest[t.item.Lane.ID]; !known && t.unwanted() == nil {
			oldest[t.item.Lane.ID] = stall.Event{ID: t.name.ID, Source: t.name.Source, Since: t.since}
		}
	}
	watch.Observe(now, func(yield func(lanes.Sample) bool) {
		for l, s := range q.scheduler.Samples(now) {
			_, s.Waiting = oldest[s.ID]
			if s.Paused, s.Backlog = s.Paused || q.paused && q.databaseErr == nil, q.backlogs.lanes[l] != nil; !yield(s) {
				return
			}
		}
	})
	return watch.Report(oldest), q.finishedAt
}

// beat stores the heartbeat: each second while there is trouble, so as to hear operators.
func (w *watcher) beat(ctx context.Context) {
	var (
		log               = stall.NewLog(w.cfg.Logger, "inbox consumer", "name")
		at                time.Time // of the last regular one
		troubled, failing bool
	)
	for ok := true; ok; ok = wake.Sleep(ctx, pollInterval) {
		report := *w.report.Load()
		regular := time.Since(at) >= heartbeatInterval
		if !regular && !troubled && report.Empty() {
			continue
		}
		var (
			toPark []string
			parked []stall.Event
		)
		err := w.inTx(ctx, func(tx *transaction) (err error) {
			if toPark, err = w.store.Beat(tx, w.id, report); err == nil && regular {
				parked, err = w.store.Stall(tx)
			}
			return err
		})
		if err != nil && !failing && ctx.Err() == nil && w.queue.trouble() == nil { // The poll tells of an outage.
			w.cfg.Logger.Warn("inbox cannot store its heartbeat; it keeps trying", "reason", redact.Text(err))
			failing = true
		}
		if failing = failing && err != nil; err != nil {
			continue
		}
		if troubled = !report.Empty(); regular {
			stalled := map[string]stall.Event{}
			for _, e := range parked {
				stalled[w.cfg.Name] = e
			}
			at = time.Now()
			log.Tell(at, stalled)
		}
		for _, e := range report.Named() {
			if i := slices.Index(toPark, inboxdb.ParkRequest(e)); i >= 0 {
				toPark = slices.Delete(toPark, i, i+1)
				w.giveUp(ctx, inboxdb.Name{Source: e.Source, ID: e.ID})
			}
		}
	}
	if !at.IsZero() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pollInterval)
		defer cancel()
		_ = w.inTx(ctx, func(tx *transaction) error { return w.store.Leave(tx, w.id) }) // If this fails, the row expires.
	}
}

// giveUp parks a copy of a message, for an operator to discard. The task in the queue is
// then a duplicate, whichever worker or instance next tries it.
func (w *watcher) giveUp(ctx context.Context, name inboxdb.Name) {
	if isPlaceholder(name.ID) {
		// Decode may yet name it otherwise than a copy, so it is parked itself, at its next try.
		w.queue.eachUnparked(name, func(t *task) { t.givenUp = true })
		return
	}
	var m *Message
	if w.queue.eachUnparked(name, func(t *task) { m = new(t.message) }); m == nil {
		return
	}
	t := w.newTask(ctx, *m)
	content, err := t.content()
	if err == nil {
		// A handler may hold the key's lock. Waiting for that first comes before any further try.
		defer time.AfterFunc(100*time.Millisecond, func() {
			w.queue.eachUnparked(name, func(t *task) {
				if t.worker != nil {
					t.worker.interrupt()
				}
			})
		}).Stop()
		err = w.inTx(ctx, func(tx *transaction) error {
			_, err := w.store.Park(tx, &t.arrival, content, discarding.stored())
			return err
		})
	}
	if err != nil && ctx.Err() == nil {
		w.logger(t).Warn("inbox cannot park a message that an operator wants to discard", "reason", redact.Text(err))
	}
}

// eachUnparked visits the deliveries of a message, under the queue's lock.
func (q *queue) eachUnparked(name inboxdb.Name, visit func(*task)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for t := q.all.oldest; t != nil; t = t.newer {
		if t.name == name && t.polled == 0 {
			visit(t)
		}
	}
}
