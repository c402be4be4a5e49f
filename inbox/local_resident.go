package inbox

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/wake"
)

// The pause between two checks of the bell is a quarter of the time since it last brought
// messages, within these bounds. NOTIFY would not pass a pooler, nor fit a database/sql pool.
const quickestCheck, slowestCheck = 2 * time.Millisecond, 25 * time.Millisecond

// residents are the consumers of this process that can take messages now.
var residents = directory{runs: map[inboxdb.Address][]*run{}}

type directory struct {
	mu   sync.RWMutex
	runs map[inboxdb.Address][]*run
}

// at returns one of those at an address, or nil.
func (d *directory) at(a inboxdb.Address) *run {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if runs := d.runs[a]; len(runs) > 0 {
		return runs[0]
	}
	return nil
}

// wake has those at an address look for parked messages.
func (d *directory) wake(a inboxdb.Address) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, r := range d.runs[a] {
		r.local.rung.Send()
	}
}

// move lists r at an address alone, or with the zero one, nowhere.
func (d *directory) move(r *run, to inboxdb.Address) {
	from := r.local.listed
	if from == to {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.runs[from] = slices.DeleteFunc(d.runs[from], func(other *run) bool { return other == r }); len(d.runs[from]) == 0 {
		delete(d.runs, from)
	}
	r.local.listed = to
	if r.local.open.Store(to != inboxdb.Address{}); r.local.open.Load() {
		d.runs[to] = append(d.runs[to], r)
		r.local.rung.Send() // A relay may have parked some since the poll, and found nobody to wake.
	}
}

// residence is a run's side of local routes.
type residence struct {
	// open says that it is among the residents.
	open atomic.Bool
	// finished counts the messages that have had an outcome, wherever they came from.
	finished atomic.Int64
	// rung says that a relay in this process has parked messages.
	rung wake.Signal

	// The poll owns the rest.

	address, listed inboxdb.Address
	locatedAt       time.Time
	// bell is as the last poll found it, and zero if it is not worth checking.
	bell int64
	// began is when that poll did, and rang says that the bell had changed.
	began time.Time
	rang  bool
	// heardAt is when a ring last brought messages.
	heardAt time.Time
	// found says that the last poll brought some, and more that the queue will ask for the next.
	found, more bool
}

// locate goes before a poll looks for due messages, in its transaction.
func (r *run) locate(tx *transaction, beat bool) error {
	own := reflect.ValueOf(r.cfg.Decode).Pointer() != reflect.ValueOf(Decode).Pointer()
	if beat {
		if err := r.store.Describe(tx, inboxdb.Reading{OwnDecode: own, Guarded: r.cfg.guarded()}); err != nil {
			return err
		}
	}
	l := &r.local
	// A busy consumer polls all the time. If no relay stores for it, that should cost no more.
	if l.began, l.rang = time.Now(), false; l.bell == 0 && l.open.Load() && l.began.Sub(l.locatedAt) < pollInterval/2 {
		return nil
	}
	address, bell, err := r.store.Locate(tx)
	l.address, l.bell, l.locatedAt, l.rang = address, bell, l.began, bell != l.bell
	if err == nil && bell != 0 && own && r.cfg.HoldEarly {
		err = r.store.WakeUnread(tx)
	}
	return err
}

// awaitPoll follows a poll, and returns when the next is due. Meanwhile the run is a resident if
// it is fit to be, and listens for what relays park.
func (r *run) awaitPoll(ctx context.Context, tick <-chan time.Time, failed bool) {
	l := &r.local
	if failed || r.paused.Whole {
		residents.move(r, inboxdb.Address{})
		l.bell = 0
	} else {
		residents.move(r, l.address)
	}
	if l.rang && l.found {
		l.heardAt = time.Now()
	}
	// Polls that a stream of rings asks for get a fifth of the time.
	rest := 4 * time.Since(l.began)
	for rung := l.rung; ; {
		var check <-chan time.Time
		if rung == nil {
			check = time.After(time.Until(l.began.Add(rest)))
		} else if l.bell != 0 && !l.more {
			check = time.After(max(rest, min(max(time.Since(l.heardAt)/4, quickestCheck), slowestCheck)))
		}
		select {
		case <-ctx.Done():
		case <-tick:
		case <-r.pollNow:
		case <-rung:
			rung = nil
			continue
		case <-check:
			// The queue passes over a due message while it has an earlier one of its key.
			if again := l.found && time.Since(l.heardAt) < pollInterval; rung != nil && !again && !r.bellRang(ctx) {
				continue
			}
		}
		return
	}
}

// bellRang leaves an error for the poll to report.
func (r *run) bellRang(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	var bell int64
	err := r.inTxAfter(ctx, r.store.Bell(&bell), func(*transaction) error { return nil })
	return err != nil || bell != r.local.bell
}
