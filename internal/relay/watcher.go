package relay

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/stall"
	"github.com/postern/postern/internal/wake"
)

const (
	sampleEvery = time.Second
	// A route that is busy or in trouble is reported on this often, and any other not at all.
	reportEvery = 5 * time.Second
	checkEvery  = 5 * time.Second
	// What the reader or the sampling last saw is trusted for this long.
	trustFor = 15 * time.Second
)

// watcher tells of work that is not moving. One loop reports what only the holder of a
// route knows. The other asks the database for stalls, and takes none of the relay's
// locks, so that it also tells of a relay that is stuck.
type watcher[M any] struct {
	in     *instance[M]
	reader *reader[M]
	routes map[*worker[M]]*watched
	idle   atomic.Pointer[idleRoutes]
}

// idleRoutes were seen to be read, and to have nothing to send.
type idleRoutes struct {
	names []string
	at    time.Time
}

// watched is what the watcher keeps of a route that the instance holds.
type watched struct {
	watch *stall.Watch
	log   *stall.Log
	meter stall.Meter
	// These are of its last report.
	reportedAt        time.Time
	troubled, flowing bool
}

// repeat runs a step until ctx ends, and logs the first of each run of errors.
func (w *watcher[M]) repeat(ctx context.Context, every time.Duration, step func(context.Context) error) {
	for failing := false; wake.Sleep(ctx, every); {
		err := step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			w.in.log.WarnContext(ctx, "postern: cannot watch for stalls; retrying", "reason", redact.Text(err))
		}
		failing = err != nil
	}
}

func (w *watcher[M]) check(ctx context.Context) {
	log := stall.NewLog(w.in.log, "postern: a route", "route")
	names := make([]string, len(w.in.Routes))
	for i, r := range w.in.Routes {
		names[i] = r.Name
	}
	w.repeat(ctx, max(checkEvery, time.Duration(len(names))*20*time.Millisecond), func(ctx context.Context) error {
		var idle []string
		if seen := w.idle.Load(); seen != nil && time.Since(seen.at) < trustFor {
			idle = seen.names
		}
		stalled, err := w.in.db.Stalls(ctx, w.in.id, names, idle)
		if err == nil {
			log.Tell(time.Now(), stalled)
		}
		return err
	})
}

func (w *watcher[M]) report(ctx context.Context) { w.repeat(ctx, sampleEvery, w.reportOnce) }

func (w *watcher[M]) reportOnce(ctx context.Context) error {
	var (
		now     = time.Now()
		held    = map[*worker[M]]*watched{}
		idle    []string
		reports []outboxdb.Report
		due     []*watched
	)
	for _, f := range w.reader.held() {
		r := w.routes[f.worker]
		if r == nil {
			r = &watched{watch: stall.NewWatch(), log: stall.NewLog(f.log, "postern: a lane", "lane")}
		}
		held[f.worker] = r
	}
	w.routes = held
	for route, r := range held {
		var movedAt time.Time
		var rate float64
		route.view(func(s *state[M]) {
			var nothingToSend bool
			if movedAt, nothingToSend = s.observe(now, r.watch); nothingToSend {
				idle = append(idle, route.route.Name)
			}
			if flow := s.flow(); flow.Paused || flow.Out {
				r.meter = stall.Meter{} // What follows is measured afresh.
			}
			rate = r.meter.Observe(now, s.dispatcher.Delivered)
		})
		// The start of a recovery is reported at once.
		if now.Sub(r.reportedAt) < reportEvery && (r.flowing || rate == 0) {
			continue
		}
		report, err := w.describe(ctx, route, r.watch)
		if err != nil {
			return err
		}
		r.log.Tell(now, report.Lanes.StalledLanes())
		report.MovedAt, report.Lanes.Rate = movedAt, rate
		if r.reportedAt.IsZero() || movedAt.After(r.reportedAt) || r.troubled || !report.Lanes.Empty() {
			reports, due = append(reports, report), append(due, r)
		}
	}
	w.idle.Store(&idleRoutes{idle, now})
	if len(reports) == 0 {
		return nil
	}
	if err := w.in.db.Report(ctx, w.in.id, reports); err != nil {
		return err
	}
	for i, r := range due {
		r.reportedAt, r.troubled, r.flowing = now, !reports[i].Lanes.Empty(), reports[i].Lanes.Rate > 0
	}
	return nil
}

// describe returns a route's lanes in trouble. The database names their oldest events.
func (w *watcher[M]) describe(ctx context.Context, route *worker[M], watch *stall.Watch) (outboxdb.Report, error) {
	report, suspects := outboxdb.Report{Route: route.route.Name}, watch.Suspects()
	if len(suspects) == 0 {
		return report, nil
	}
	var candidates map[lanes.ID][]int64
	route.view(func(s *state[M]) { candidates = s.lines.Oldest(suspects, s.dispatcher.InFlight) })
	waiting, err := w.in.db.StillWaiting(ctx, slices.Concat(slices.Collect(maps.Values(candidates))...))
	if err != nil {
		return report, err
	}
	oldest, positions := map[lanes.ID]stall.Event{}, map[string]int64{}
	for lane, list := range candidates {
		for _, position := range list {
			if e, waits := waiting[position]; !waits {
				route.view(func(s *state[M]) { s.lines.Forget(lane, position) }) // It has been discarded.
			} else if first, known := oldest[lane]; !known || e.Since.Before(first.Since) {
				oldest[lane], positions[e.ID] = e, position
			}
		}
	}
	report.Lanes = watch.Report(oldest)
	for _, e := range report.Lanes.StalledLanes() {
		if report.Stalled == 0 || positions[e.ID] < report.Stalled {
			report.Stalled = positions[e.ID]
		}
	}
	return report, nil
}

// observe samples the route's lanes. It returns when the route last moved, which is now
// if all that waits is paused, and whether it is read and has nothing to send.
func (s *state[M]) observe(now time.Time, watch *stall.Watch) (movedAt time.Time, idle bool) {
	all := watch.Observe(now, func(yield func(lanes.Sample) bool) {
		for sample := range s.lines.Samples(now) {
			if sample.Paused = sample.Paused || s.paused; !yield(sample) {
				return
			}
		}
	})
	idle = !all.Waiting && now.Sub(s.readAt) < trustFor
	// The database cannot tell which events are in a lane that has a name of its own.
	if s.paused || idle && len(s.pauses.Lanes)+len(s.pauses.Tenants) > 0 {
		return now, idle
	}
	return all.MovedAt, idle
}
