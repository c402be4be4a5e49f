package retention

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/turn"
	"github.com/postern/postern/internal/wake"
)

const (
	// liveFor is how long an instance that dies still counts as running.
	liveFor = 3 * time.Minute
	// farewellTimeout bounds what a stop waits for the database.
	farewellTimeout = time.Second
)

// Job stores the policy of a relay's routes or of one consumer, and cleans up
// after them by the rules that result.
type Job struct {
	InTx   turn.InTx
	Schema pg.Schema
	Policy Policy
	Logger *slog.Logger

	// Either Routes or Consumer is set, for Run.
	Routes   []string
	Consumer string

	// Progress, if set, is told the number that each batch deleted.
	Progress func(table string, deleted int64)
}

func (j Job) tables() []string {
	if j.Consumer != "" {
		return []string{Inbox}
	}
	return []string{Outbox, Workflow}
}

func (j Job) owners() []string {
	if j.Consumer != "" {
		return []string{j.Consumer}
	}
	return j.Routes
}

// Run keeps the policy stored until ctx ends. Once it is, and unless it is
// disabled, Run also cleans regularly, taking turns with the job's other instances.
func (j Job) Run(ctx context.Context) {
	instance := rand.Int64()
	every := min(max(j.Policy.WithDefaults().Period(j.tables()[0]), time.Second), time.Minute)
	var cleaning sync.WaitGroup
	start := sync.OnceFunc(func() { cleaning.Go(func() { j.takeTurns(ctx, every) }) })
	for failing := false; ctx.Err() == nil; {
		call, cancel := context.WithTimeout(ctx, BatchTimeout)
		err := j.declare(call, instance, liveFor)
		cancel()
		wait := every
		if err != nil {
			if wait = min(every, 5*time.Second); !failing && ctx.Err() == nil {
				j.Logger.ErrorContext(ctx, "postern: retention cannot store its policy; it keeps trying", "reason", redact.Text(err))
			}
		} else if !j.Policy.Disabled {
			start()
		}
		failing = err != nil
		wake.Sleep(ctx, wait)
	}
	cleaning.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	_ = j.declare(last, instance, 0) // Without it, a successor's policy takes liveFor longer to count.
}

func (j Job) takeTurns(ctx context.Context, every time.Duration) {
	name := "retention " + j.tables()[0]
	if j.Policy.Archive != nil {
		name += " archive" // An instance that cannot archive must not use up its turns.
	}
	c := cleaner{Job: j, noted: map[Rule]bool{}}
	turn.Job{
		InTx: j.InTx, Schema: j.Schema, Name: turn.Name(name, j.owners()), Every: every, Do: c.clean,
		Failed: func(err error) { j.Logger.ErrorContext(ctx, "postern: retention failed", "reason", redact.Text(err)) },
	}.Run(ctx)
}

// cleaner is what an instance remembers from one turn to the next.
type cleaner struct {
	Job
	// noted are the rules that the log has told of.
	noted map[Rule]bool
	// Sweeps of the inbox begin at from until rewalkAt. After a large replay, they
	// would otherwise pass all of its renewed rows each time.
	from     int64
	rewalkAt time.Time
}

func (c *cleaner) clean(ctx context.Context) error {
	rules, err := c.Rules(ctx)
	if err != nil {
		return err
	}
	for i, r := range rules {
		if r.Retired && !r.Known { // Its owner will never store a policy now.
			rules[i].Known, rules[i].Keep = true, c.Policy.WithDefaults().Period(r.Table)
		}
	}
	rules = slices.DeleteFunc(rules, func(r Rule) bool { return !c.mayClean(ctx, r) })
	if c.Consumer == "" {
		return c.Sweep(ctx, rules)
	}
	var failures []error
	for _, r := range rules {
		if r.Table == Inbox {
			if time.Now().After(c.rewalkAt) {
				c.from, c.rewalkAt = 0, time.Now().Add(min(r.Keep/60, time.Hour))
			}
			c.from, err = c.sweep(ctx, Inbox, c.owners(), r.Keep, c.from)
			failures = append(failures, err)
			r.Table, r.Keep = attempts, min(r.Keep, defaultOutbox)
		}
		failures = append(failures, c.Sweep(ctx, []Rule{r}))
	}
	return errors.Join(failures...)
}

// mayClean says whether the rows are this instance's to clean. It logs, once, a
// rule for its own rows that is not its policy, and one that nobody is left to follow.
func (c *cleaner) mayClean(ctx context.Context, r Rule) bool {
	own := slices.Contains(c.owners(), r.Owner)
	able := r.Known && !r.Disabled && (!r.Archives || c.Policy.Archive != nil)
	shared := r.Retired || r.Table == Idempotency
	overruled := own && r.Known && (!able || r.Keep.Microseconds() != c.Policy.WithDefaults().Period(r.Table).Microseconds())
	if (overruled || shared && !able && r.Abandoned) && !c.noted[r] {
		c.noted[r] = true
		c.Logger.WarnContext(ctx, "postern: retention follows the more careful policy of another instance; "+
			"if that one has stopped for good, run `postern retention reset`",
			"rows", r.String(), "keep", r.Keep, "archives", r.Archives, "disabled", r.Disabled)
	}
	return able && (own || shared)
}
