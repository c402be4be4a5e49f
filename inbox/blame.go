package inbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
)

const (
	// maxLost is how many lost connections in a row are blamed on the network.
	// After that, the handler is taken to be what breaks them.
	maxLost = 2
	// freeConflicts is how many deadlocks and serialization failures of a lone message count for nothing.
	freeConflicts = 10
)

// blame decides what follows a handler's failure. If the message is to be
// parked, it sets the task's failure.
func (r *run) blame(ctx context.Context, batch []*task, failed *handlerError) report {
	if failed.ending != nil && r.blameEnding(ctx, batch, failed) {
		return report{split: len(batch) > 1}
	}
	cause := core.Classify(failed.err)
	plain := cause.Kind == core.KindPlain
	t := failed.task
	if len(batch) == 1 {
		t = batch[0]
	}
	switch {
	case failed.interrupted: // Its next try is to keep no other message waiting.
		if t == nil {
			isolate(batch)
		} else {
			t.maxBatch = 1
		}
		return report{}
	case t == nil && r.takesBatches && (cause.Code == codeTimeout || core.IsSkip(failed.err)):
		// Each halving would cost the others another timeout, and a skip is seldom the only one.
		isolate(batch)
		return report{split: true}
	case failed.abandoned:
		t.maxBatch, t.failure = 1, t.decide(r.cfg.Retry, cause)
		t.failure.abandoned = true
		return report{split: len(batch) > 1}
	case plain && contended(failed.err) && (len(batch) > 1 || t.conflicts < freeConflicts):
		return contention(batch)
	case cause.Kind == core.KindUnavailable, (plain || failed.lost) && databaseDown(failed.err):
		if t != nil && len(batch) > 1 {
			t.maxBatch = 1
			return report{split: true}
		}
		return outage(batch, failed.err)
	case t == nil, pg.SQLState(failed.err) == inFailedTransaction && len(batch) > 1: // An earlier handler hid an error.
		halve(batch)
		return report{split: true}
	}
	t.maxBatch = 1
	if len(batch) > 1 {
		// It may have failed through its neighbours, so its last try is alone.
		t.tries++
		return report{split: true}
	}
	timedOut := cause.Code == codeTimeout
	if failed.lost && !timedOut && t.lost < maxLost {
		t.lost++
		return report{wait: quickRetries[0]}
	}
	mayPass := plain || cause.Kind == core.KindRetryable
	if mayPass && !timedOut && (t.parked == 0 || t.call != nil) && t.tries < len(quickRetries) {
		t.tries++
		return report{wait: quickRetries[t.tries-1]}
	}
	t.failure = t.decide(r.cfg.Retry, cause)
	return report{}
}

// blameStore decides what follows the result of a statement of Postern's.
func (r *run) blameStore(ctx context.Context, batch []*task, err error) report {
	switch t := batch[0]; {
	case err == nil, ctx.Err() != nil, errors.Is(err, errRerun), errors.Is(err, inboxdb.ErrLineage):
		return report{}
	case refusesText(err) && r.makeStorable(ctx, batch):
		return report{}
	case pg.SQLState(err) == lockTimeout && len(batch) == 1 && t.polled == 0 && !t.mustPark():
		// Its turn comes in the database, where it keeps no worker waiting.
		t.failure = nil
		return report{locked: true}
	case pg.SQLState(err) == lockTimeout:
		// Each further try with the message that waits would cost the others as long again.
		isolate(batch)
		return report{wait: quickRetries[0]}
	case contended(err):
		return contention(batch)
	}
	next := outage(batch, err)
	next.ours = true
	return next
}

// outage leaves it to the scheduler to find out whose failure it is. That takes a lone message.
func outage(batch []*task, err error) report {
	halve(batch)
	for _, t := range batch {
		if t.tries, t.lost, t.conflicts = 0, 0, 0; !t.mustPark() && t.worker != nil {
			t.failure = nil // The outage may have been the cause.
		}
	}
	f := failure.Failure(core.Classify(err))
	if f.Kind != failure.Unavailable {
		f = failure.Failure{Kind: failure.Unavailable, Code: string(failure.Unavailable), Err: err}
	}
	return report{outage: &f}
}

// contention retries without counting an attempt. Smaller batches hold fewer locks, and
// the jitter keeps two rivals from meeting again.
func contention(batch []*task) report {
	if halve(batch); len(batch) == 1 {
		batch[0].conflicts++
	}
	return report{wait: time.Millisecond + rand.N(20*time.Millisecond), split: len(batch) > 1}
}

func halve(batch []*task) {
	for _, t := range batch {
		t.maxBatch = min(t.maxBatch, (len(batch)+1)/2)
	}
}

// isolate gives each message a transaction of its own.
func isolate(batch []*task) {
	for _, t := range batch {
		t.maxBatch = 1
	}
}
