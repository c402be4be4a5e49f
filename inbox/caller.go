package inbox

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/wake"
)

const (
	// defaultCalls is how many an instance makes at once without a limit.
	defaultCalls = 100
	// maxClaims is the most messages that one transaction claims. Each takes a lock on the server.
	maxClaims = 256
	// maxWindow bounds a poll, whatever the concurrency.
	maxWindow = 2048
	// minShare is the least room that a lane has for candidates.
	minShare = 8
)

// caller decides which of an effect's calls this instance makes next. The poll offers it the
// parked messages that are due, claim.go claims its picks, call.go calls, and the queue's
// workers then record each result or failure. Its lock may be taken under the queue's.
type caller struct {
	run *run
	// token names this instance in its claims.
	token int64
	// window is about how many candidates a poll brings.
	window int
	// changed says that a claim may now succeed, or that the last claim has ended.
	changed wake.Signal
	calls   sync.WaitGroup

	mu        sync.Mutex
	scheduler *lanes.Scheduler[*candidate]
	paused    pause.Set
	// candidates has those that wait, or are being claimed, by their ids among the parked messages.
	candidates map[int64]*candidate
	// share is the most of them that a lane has, so that many lanes do not bring a whole backlog into memory.
	share int
	// claimed has the messages whose outcome is not stored yet, and bytes is their size.
	claimed map[int64]*task
	bytes   int
	// calling counts the calls in flight by lane, and allCalling in all.
	calling    map[lanes.ID]int
	allCalling int
	// gathered has the messages whose calls are over, until they go to the queue.
	gathered []*task
	// unavailable has the candidates whose failure awaits the scheduler's verdict.
	unavailable   []*candidate
	unavailableAt time.Time
}

// candidate is a parked message that was due. Another instance may have it by now.
type candidate struct {
	inboxdb.DueMessage
	item  lanes.Item[*candidate]
	batch *lanes.Batch[*candidate]
}

func (k *candidate) laneID() lanes.ID { return lanes.ID{Name: k.Topic, Tenant: k.Tenant} }

func newCaller(r *run) *caller {
	total := r.effect.total
	total.Concurrency = cmp.Or(total.Concurrency, defaultCalls)
	c := &caller{
		run: r, token: 1 + rand.Int64N(math.MaxInt64), window: max(2*maxClaims, 2*min(total.Concurrency, maxWindow/2)), changed: wake.New(),
		scheduler:  lanes.New[*candidate](lanes.Config{BatchSize: 1, Total: total, Lane: r.effect.lane, Rand: rand.Int64N}),
		candidates: map[int64]*candidate{}, claimed: map[int64]*task{}, calling: map[lanes.ID]int{},
	}
	c.share = 2 * c.window
	c.scheduler.Name = func(k *candidate) string { return strconv.FormatInt(k.Parked, 10) }
	return c
}

func (c *caller) listed() []int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.candidates))
}

// offer takes the result of a poll. Only the first of a key is due, so they need no order here.
// It returns those that a worker must name first.
func (c *caller) offer(due []inboxdb.DueMessage, paused pause.Set) (unread []inboxdb.DueMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pause(paused)
	c.scheduler.Sweep(time.Now(), func(*lanes.Lane[*candidate]) bool { return false })
	offered := map[lanes.ID]bool{}
	for _, d := range due {
		offered[lanes.ID{Name: d.Topic, Tenant: d.Tenant}] = true
	}
	c.share = max(minShare, 2*c.window/max(1, len(offered)))
	for i := range due {
		if isUnread(due[i].ID) {
			unread = append(unread, due[i])
			continue
		}
		k := &candidate{DueMessage: due[i]}
		l := c.scheduler.Lane(k.laneID())
		if c.candidates[k.Parked] == nil && c.claimed[k.Parked] == nil && l.Len()-c.calling[l.ID] < c.share {
			k.item = lanes.Item[*candidate]{Value: k, Lane: l, History: historyOf(&k.DueMessage)}
			c.candidates[k.Parked] = k
			c.scheduler.Push("", &k.item)
		}
	}
	c.changed.Send()
	return unread
}

func (c *caller) pause(paused pause.Set) {
	if !paused.SameParts(c.paused) {
		c.scheduler.Pause(paused.Covers)
	}
	c.paused = paused
}

// runsLow reports whether a poll is worth making for a lane's sake.
func (c *caller) runsLow(id lanes.ID) bool {
	return c.scheduler.Lane(id).Len()-c.calling[id] <= c.share/4
}

// wants is runsLow for a caller that may be nil, and is not locked.
func (c *caller) wants(id lanes.ID) bool {
	if c == nil {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.runsLow(id)
}

// room returns how many more messages may be claimed. Results that wait for the database
// hold further calls back.
func (c *caller) room() int {
	return min(maxClaims, c.window-(len(c.claimed)-c.allCalling))
}

// mayPick spares a transaction that could claim nothing.
func (c *caller) mayPick() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.paused.Whole && c.scheduler.Len() > 0 && !c.scheduler.Saturated() && c.room() > 0
}

// turn is one go at claiming.
type turn struct {
	allowance *lanes.Allowance
	picks     []*candidate
	// wait is how soon the next may have more, or zero if only a change can help.
	wait time.Duration
}

// pick takes slots for as many candidates as the limits allow.
func (c *caller) pick(usage inboxdb.Usage) (t turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, now := c.run.effect, time.Now()
	if n := max(usage.Instances, 1); e.total.Concurrency > 0 {
		// An instance that has every slot would keep them all, as it is the first to know of a free one.
		c.scheduler.Resize((e.total.Concurrency-1)/n + 1)
	}
	calls := maps.Clone(c.calling)
	for id, n := range usage.Calls {
		calls[id] += n
	}
	t.allowance = lanes.NewAllowance(e.total, e.lane, usage.Now, calls, usage.Rates)
	bytes := c.bytes
	fits := func(k *candidate) bool {
		return (bytes == 0 || bytes+k.Size <= c.run.cfg.MaxBufferBytes) && t.allowance.Take(k.laneID())
	}
	for c.pause(usage.Paused); !c.paused.Whole && len(t.picks) < c.room() && t.allowance.Open(); {
		batch, at := c.scheduler.Next(now, fits)
		if batch == nil {
			if !at.IsZero() {
				t.wait = max(at.Sub(now), time.Millisecond)
			}
			break
		}
		k := batch.Items[0].Value
		k.batch, bytes, t.picks = batch, bytes+k.Size, append(t.picks, k)
	}
	if wait := t.allowance.Wait(); wait > 0 && (t.wait == 0 || wait < t.wait) {
		t.wait = wait
	}
	return t
}

// drop forgets a pick that is not called. The caller has the lock.
func (c *caller) drop(now time.Time, k *candidate) {
	c.scheduler.Cancel(now, k.batch)
	c.scheduler.Done(&k.item)
	c.judge(now)
}

// ended frees a call's slot. Only an outage is the scheduler's to compare with other calls.
func (c *caller) ended(k *candidate, made bool, f *failure.Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Send()
	now, id := time.Now(), k.laneID()
	if c.allCalling, c.calling[id] = c.allCalling-1, c.calling[id]-1; c.calling[id] == 0 {
		delete(c.calling, id)
	}
	switch {
	case !made:
		c.drop(now, k)
		return
	case f == nil, f.Kind == failure.Permanent: // A refusal is an answer.
		c.scheduler.Succeed(k.batch, 0)
		c.scheduler.Done(&k.item)
	case f.Kind == failure.Unavailable:
		c.scheduler.Fail(now, k.batch, 0, *f)
		c.unavailable, c.unavailableAt = append(c.unavailable, k), now
	default:
		c.scheduler.Void(now, k.batch)
		c.scheduler.Done(&k.item)
	}
	c.scheduler.End(now, k.batch)
	c.judge(now)
}

// judge takes failed candidates out of the scheduler, whatever its verdict: they are parked,
// and come back through the poll.
func (c *caller) judge(now time.Time) {
	for _, parked := range c.scheduler.Judge(now) {
		c.scheduler.Return(parked.Message)
	}
	c.unavailable = slices.DeleteFunc(c.unavailable, func(k *candidate) bool {
		if !k.item.Undecided() {
			c.scheduler.Remove(&k.item)
		}
		return !k.item.Undecided()
	})
	logNotices(c.run.cfg.Logger, c.scheduler.Notices())
}

// forget ends a claim whose outcome is stored. The next of its key may now be due.
func (c *caller) forget(t *task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.claimed[t.polled] != t {
		return
	}
	delete(c.claimed, t.polled)
	if c.bytes -= t.size; c.runsLow(t.call.lane) {
		c.run.pollNow.Send()
	}
	c.changed.Send()
}

// unfinished returns the messages that are still claimed.
func (c *caller) unfinished() map[int64]*task {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.claimed)
}

// outages returns the lanes that are out and have work. c may be nil.
func (c *caller) outages(now time.Time) (out []lanes.Sample) {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for l, s := range c.scheduler.Samples(now) {
		// Between its probes, all of a lane's messages may be parked.
		if s.Outage != "" && !c.paused.Whole && (l.Len() > 0 || now.Sub(c.unavailableAt) < 2*failure.DefaultWait) {
			s.Waiting = true
			out = append(out, s)
		}
	}
	return out
}
