package posterntest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/lifecycle"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/service"
)

// maxRetries is how often RunUntilIdle retries a failure.
const maxRetries = 20

// RunUntilIdle runs a service's relays and consumers until nothing is left for them to do,
// and stops them. It follows chains of events over local routes, and retries failures at
// once, up to 20 times within [Config.Timeout].
// It starts no HTTP server and no source, so s may be what
// production runs; [DB.Deliver] stands in for a broker.
//
// Timers that are not due stay, as do the events of routes that no relay in s serves.
// It returns an error that lists whatever else is left: events that are dead, that keep
// failing, or that wait for a consumer which s lacks.
func (db *DB) RunUntilIdle(s service.Config) error {
	db.t.Helper()
	var w work
	for c := range s.Consumers {
		if c != nil {
			w.consumers = append(w.consumers, c.Name())
		}
	}
	for retries, began := 0, time.Now(); ; {
		if err := db.while(s, func(ctx context.Context) (err error) {
			if w.routes, err = db.awaitRelays(ctx, s.Relays); err != nil {
				return err
			}
			return db.awaitIdle(ctx, w)
		}); err != nil {
			return err
		}
		// What fell due during the stop may have left more to do.
		busy, left := db.busy(w), db.left()
		if retries < maxRetries && time.Since(began) < db.cfg.Timeout && (db.retryFailed() || busy) {
			retries++
			continue
		}
		if db.nextDue() {
			if len(left) == 0 {
				retries, began = 0, time.Now()
			}
			continue
		}
		if busy {
			left = db.left(ops.StatusPending, ops.StatusPublishing)
		}
		if !busy && len(left) == 0 {
			return nil
		}
		return errors.New("posterntest: some events did not get through" + describe(left))
	}
}

// DeliverAgain has everything delivered a second time, as after a crash: each published
// event, and each that was given to [DB.Deliver]. Then it is [DB.RunUntilIdle]. Check
// afterwards that nothing took effect twice.
func (db *DB) DeliverAgain(s service.Config) error {
	db.t.Helper()
	for _, d := range db.delivered {
		if _, err := db.hand(d.consumer, d.message); err != nil {
			return err
		}
	}
	if published := (ops.Filter{Statuses: []string{ops.StatusPublished}}); len(db.list(published)) > 0 {
		_, err := db.ops.Replay(db.t.Context(), change(published))
		db.must(err)
	}
	return db.RunUntilIdle(s)
}

// while runs the relays and consumers of s for as long as fn takes.
func (db *DB) while(s service.Config, fn func(context.Context) error) (err error) {
	db.t.Helper()
	consumers := service.Consumers{}
	for c := range s.Consumers {
		consumers[c] = nil
	}
	stages, err := lifecycle.Workers(consumers, s.Relays)
	db.must(err)
	ctx, stop := context.WithTimeoutCause(db.t.Context(), db.cfg.Timeout, fmt.Errorf("Config.Timeout, %s, has passed", db.cfg.Timeout))
	defer stop()
	err = errors.New("posterntest: the relays and consumers did not start in time")
	if failed := lifecycle.Run(ctx, stages, func(running context.Context) {
		defer stop()
		err = fn(running)
	}); failed != nil {
		return failed
	}
	return err
}

// retryFailed makes the FAILED events due, and reports whether there were any.
func (db *DB) retryFailed() (found bool) {
	db.t.Helper()
	for _, kind := range []ops.Kind{ops.Outbox, ops.Inbox} {
		if f := (ops.Filter{Kind: kind, Statuses: []string{ops.StatusFailed}}); len(db.list(f)) > 0 {
			_, err := db.ops.Retry(db.t.Context(), change(f))
			db.must(err)
			found = true
		}
	}
	return found
}

// left returns the parked events that are in trouble, and the outbox's of further statuses.
func (db *DB) left(outbox ...string) []ops.Event {
	db.t.Helper()
	parked := []string{ops.StatusFailed, ops.StatusDead, ops.StatusHeld}
	return append(db.list(ops.Filter{Statuses: append(outbox, parked...)}), db.list(ops.Filter{Kind: ops.Inbox, Statuses: parked})...)
}

func (db *DB) list(f ops.Filter) []ops.Event {
	db.t.Helper()
	listing, err := db.ops.List(db.t.Context(), f, ops.Page{Limit: 10_000})
	db.must(err)
	return listing.Events
}

func change(f ops.Filter) ops.Change {
	return ops.Change{Filter: f, Audit: ops.Audit{Actor: own, Reason: "test"}, Confirm: func(ops.Result) bool { return true }}
}

func describe(events []ops.Event) string {
	var text strings.Builder
	for _, e := range events[:min(len(events), 20)] {
		owner := fmt.Sprintf("on route %q", e.Route)
		if e.Kind == ops.Inbox {
			owner = fmt.Sprintf("for consumer %q", e.Consumer)
		}
		fmt.Fprintf(&text, "\n  %s %s is %s %s", e.Type, e.ID, e.Status, owner)
		if e.ErrorMessage != "" {
			fmt.Fprintf(&text, ": %s", e.ErrorMessage)
		}
	}
	return text.String()
}
