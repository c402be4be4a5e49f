package inbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

const (
	// lease is how long a claim outlasts its instance. It leaves time for a renewal that
	// has to go past a busy pool, and for one that fails.
	lease, renewEvery = 15 * time.Second, 3 * time.Second
	// repollAfter paces the polls that follow a lost race, which may bring the same messages.
	repollAfter = 25 * time.Millisecond
	// surrenderTime is how long a stop may take to give its claims back.
	surrenderTime = 2 * time.Second
)

// serve claims and calls until stop. It returns once every outcome is stored, or ctx has ended.
func (c *caller) serve(ctx context.Context, stop <-chan struct{}) {
	renewing, stopRenewing := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() { c.renew(renewing) })
	c.keepClaiming(ctx, stop)
	c.calls.Wait()
	for len(c.unfinished()) > 0 && ctx.Err() == nil {
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
	}
	stopRenewing()
	renewer.Wait()
}

func (c *caller) keepClaiming(ctx context.Context, stop <-chan struct{}) {
	var alarm <-chan time.Time
	for changed, failures := c.changed, 0; ; {
		select {
		case <-changed:
		case <-alarm:
		case <-stop:
		}
		select {
		case <-stop:
			return
		default:
		}
		if changed, alarm = c.changed, nil; !c.mayPick() {
			continue
		}
		wait, err := c.claim(ctx)
		if err == nil {
			failures = 0
		} else {
			if failures%30 == 1 && c.run.queue.trouble() == nil { // The poll tells of an outage.
				c.run.cfg.Logger.Warn("inbox effect cannot claim messages; it keeps trying", "reason", redact.Text(err))
			}
			changed, wait = nil, persistBackoff.After(failures)
			failures++
		}
		if wait > 0 {
			alarm = time.After(wait)
		}
	}
}

// claim takes a turn, and begins the calls that it has won.
func (c *caller) claim(ctx context.Context) (wait time.Duration, err error) {
	var (
		r, e  = c.run, c.run.effect
		t     turn
		won   []*call
		stale []int64
		began = time.Now()
	)
	err = r.inTxPastHandlers(ctx, func(tx *transaction) (err error) {
		usage, err := r.store.Usage(tx, c.token, e.total != (lanes.Limit{}) || e.lane != (lanes.Limit{}))
		if err != nil {
			return err
		}
		if t = c.pick(usage); len(t.picks) == 0 {
			return nil
		}
		began = time.Now()
		if won, err = c.claimPicks(tx, t); err == nil && len(won) < len(t.picks) {
			// Another instance has been through the same list.
			stale, err = r.store.NotDue(tx, c.listed())
		}
		if err == nil && len(won) > 0 && e.total.Rate+e.lane.Rate > 0 {
			err = r.store.UseRates(tx, t.allowance.Used())
		}
		return err
	})
	if err != nil {
		won = nil // If it did commit, the claims run out.
	}
	for _, task := range c.settleTurn(t.picks, won, stale) {
		c.calls.Go(func() { c.perform(ctx, task, began) })
	}
	return t.wait, err
}

// claimPicks claims and loads those of a turn's picks that it can.
func (c *caller) claimPicks(tx *transaction, t turn) (won []*call, err error) {
	store, ids, names := c.run.store, make([]int64, len(t.picks)), make([]inboxdb.Name, len(t.picks))
	for i, k := range t.picks {
		ids[i], names[i] = k.Parked, k.Name
	}
	verdicts, seeds, err := store.Claim(tx, ids, names, c.token, lease)
	if err != nil {
		return nil, err
	}
	ids = ids[:0]
	for i, k := range t.picks {
		if verdicts[i] == inboxdb.Gone {
			t.allowance.Return(k.laneID())
			continue
		}
		won = append(won, &call{caller: c, candidate: k, lane: k.laneID(), token: c.token, verdict: verdicts[i], seed: seeds[i]})
		ids = append(ids, k.Parked)
	}
	if len(won) == 0 {
		return nil, nil
	}
	loading := store.Loading(ids)
	if err := tx.QueryRow(loading.Query.SQL, loading.Query.Args...).Scan(loading.Query.Dest...); err != nil {
		return nil, err
	}
	stored, err := loading.Read()
	if err != nil {
		return nil, err
	}
	for i, k := range won {
		if k.load(stored[i]); !k.needed() {
			t.allowance.Return(k.lane)
		}
	}
	return won, nil
}

// settleTurn forgets the picks that were not won and the stale candidates, and returns a task for each call.
func (c *caller) settleTurn(picks []*candidate, won []*call, stale []int64) (tasks []*task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, k := range won {
		t := k.newTask()
		c.claimed[t.parked], c.bytes, tasks = t, c.bytes+t.size, append(tasks, t)
		c.calling[k.lane]++
		c.allCalling++
	}
	for _, k := range picks {
		if delete(c.candidates, k.Parked); c.claimed[k.Parked] == nil {
			c.drop(now, k)
		}
	}
	for _, id := range stale {
		if k := c.candidates[id]; k != nil {
			delete(c.candidates, id)
			c.scheduler.Remove(&k.item)
		}
	}
	if slices.ContainsFunc(picks, func(k *candidate) bool { return c.runsLow(k.laneID()) }) {
		if len(won) > 0 {
			c.run.pollNow.Send()
		} else {
			time.AfterFunc(repollAfter, c.run.pollNow.Send)
		}
	}
	if len(picks) > 0 {
		c.judge(now)
		c.changed.Send()
	}
	return tasks
}

// renew keeps this instance's claims until ctx ends.
func (c *caller) renew(ctx context.Context) {
	r := c.run
	for wake.Sleep(ctx, renewEvery) {
		ids := slices.Collect(maps.Keys(c.unfinished()))
		if len(ids) == 0 {
			continue
		}
		err := r.inTxPastHandlers(ctx, func(tx *transaction) error { return r.store.Renew(tx, ids, c.token, lease) })
		if err != nil && ctx.Err() == nil && r.queue.trouble() == nil {
			r.cfg.Logger.Warn("inbox effect cannot renew its claims; another instance may repeat their calls", "reason", redact.Text(err))
		}
	}
}

// surrender gives back the claims that a stop has cut short, once the workers have gone.
// If it cannot, they run out.
func (c *caller) surrender(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), surrenderTime)
	defer cancel()
	for _, t := range c.unfinished() {
		if t.failure == nil {
			t.failure = stopped()
		}
		if c.run.record(ctx, t) != nil {
			return
		}
	}
}
