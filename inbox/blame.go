package inbox

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

// maxLost is how many lost connections in a row are blamed on the network.
// After that, the handler is taken to be what breaks them.
const maxLost = 2

// blame decides what follows a handler's failure. If the message is to be
// parked, it sets the task's failure.
func (r *run) blame(ctx context.Context, batch []*task, failed *handlerError) report {
	if failed.ending != nil && r.blameEnding(ctx, batch, failed) {
		return report{split: len(batch) > 1}
	}
	cause := core.Classify(failed.err)
	t := failed.task
	if len(batch) == 1 {
		t = batch[0]
	}
	switch {
	case contended(failed.err):
		return contention(batch)
	case cause.Kind == core.KindUnavailable, databaseDown(failed.err):
		if t != nil {
			t.maxBatch = 1
		}
		return report{outage: failed.err, until: cause.Until}
	case t == nil, pg.SQLState(failed.err) == "25P02" && len(batch) > 1: // An earlier handler hid an error.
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
	mayPass := cause.Kind == core.KindPlain || cause.Kind == core.KindRetryable
	if mayPass && !timedOut && t.parked == 0 && t.tries < len(quickRetries) {
		t.tries++
		return report{wait: quickRetries[t.tries-1]}
	}
	t.failure = decide(r.cfg.Retry, cause, t.attempts)
	return report{}
}

// contention retries without counting. Smaller batches hold fewer locks, and the
// jitter keeps two rivals from meeting again.
func contention(batch []*task) report {
	halve(batch)
	return report{wait: time.Millisecond + rand.N(20*time.Millisecond), split: len(batch) > 1}
}

func halve(batch []*task) {
	for _, t := range batch {
		t.maxBatch = min(t.maxBatch, (len(batch)+1)/2)
	}
}
