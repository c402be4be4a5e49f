package posterntest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wake"
	"github.com/postern/postern/ops"
)

const (
	// outagePatience allows a route a few probes.
	outagePatience = 5 * time.Second
	recheck        = 10 * time.Millisecond
)

// work names whose events a call waits for.
type work struct{ routes, consumers []string }

// awaitRelays returns the routes that are served once the relays are ready.
func (db *DB) awaitRelays(ctx context.Context, relays []*core.Relay) ([]string, error) {
	db.t.Helper()
	for _, relay := range relays {
		for err := relay.Ready(); err != nil; err = relay.Ready() {
			if !wake.Sleep(ctx, recheck) {
				return nil, err
			}
		}
	}
	if len(relays) > 0 && len(read(db, outboxdb.Instances)) == 0 {
		return nil, errors.New("posterntest: no relay of the service uses this database and schema; make them with DB.URL")
	}
	return read(db, outboxdb.ServedRoutes), nil
}

func (db *DB) awaitIdle(ctx context.Context, w work) error {
	db.t.Helper()
	for healthy := time.Now(); db.busy(w); {
		if outage := db.outage(); outage == nil {
			healthy = time.Now()
		} else if time.Since(healthy) > outagePatience {
			return outage
		}
		if !wake.Sleep(ctx, recheck) {
			return fmt.Errorf("posterntest: %w, and work is still under way%s%s", context.Cause(ctx),
				db.pauses(), describe(db.left(ops.StatusPending, ops.StatusPublishing)))
		}
	}
	return nil
}

func (db *DB) outage() error {
	db.t.Helper()
	for _, route := range read(db, outboxdb.ReadCursors).Routes {
		if route.Served && route.Outage != "" {
			return fmt.Errorf("posterntest: route %q stays unavailable: %s", route.Name, route.Outage)
		}
	}
	return nil
}

func (db *DB) busy(w work) bool {
	db.t.Helper()
	return read(db, func(tx *bounded.Tx) (bool, error) {
		if busy, err := outboxdb.Busy(tx, w.routes); busy || err != nil {
			return busy, err
		}
		return inboxdb.Busy(tx, w.consumers)
	})
}

// pauses has a line for each, since one looks like a hang.
func (db *DB) pauses() string {
	db.t.Helper()
	var text strings.Builder
	for _, p := range read(db, outboxdb.Pauses) {
		fmt.Fprintf(&text, "\n  route %q has a pause", p.Owner)
	}
	for _, p := range read(db, inboxdb.Pauses) {
		fmt.Fprintf(&text, "\n  consumer %q has a pause", p.Owner)
	}
	return text.String()
}
