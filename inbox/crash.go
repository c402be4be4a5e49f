package inbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
)

// A message that makes the process exit leaves no trace in its own transaction.
// Noting every message beforehand would cost round trips, so only those that
// could have caused a crash are noted: retries, those that the broker marks as
// redelivered, and the first new ones of each partition and of the backlog. A
// message whose note outlives a process runs alone, so that a further crash can only
// be its own.
const (
	// watchedMessages is how many new messages of a partition are noted. If the
	// cause comes later, each restart gets closer to it.
	watchedMessages = 64
	// maxCrashes is how many crashes make a message DEAD. All but the first
	// happened while it ran alone.
	maxCrashes = 3
	maxStreams = 4096
)

type streamName struct {
	topic     string
	partition int32
}

// stream is a partition or queue, from when this instance was given it.
type stream struct {
	claim <-chan struct{}
	noted int
}

type crashWatch struct {
	// alone is held for writing by a message that was in a crash, and for reading by all others.
	alone sync.RWMutex

	mu      sync.Mutex
	streams map[streamName]*stream
}

func (w *crashWatch) stream(t *task) *stream {
	name := streamName{t.message.Receipt.Topic, t.message.Receipt.Partition}
	if t.parked != 0 {
		name = streamName{partition: -1}
	}
	s := w.streams[name]
	if s != nil {
		select {
		case <-s.claim:
			s = nil
		default:
		}
	}
	if s == nil {
		if w.streams == nil || len(w.streams) >= maxStreams {
			w.streams = map[streamName]*stream{}
		}
		s = &stream{}
		if t.result == nil { // A call of Handle has a context of its own.
			s.claim = t.claim.Done()
		}
		w.streams[name] = s
	}
	return s
}

func (w *crashWatch) covers(batch []*task) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(batch, func(t *task) bool {
		switch {
		case t.parked != 0:
			return t.crashed || t.retried || !t.follows && w.stream(t).noted < watchedMessages
		case t.undecodable != nil:
			return false
		}
		return t.crashed || t.message.Receipt.Redelivered || w.stream(t).noted < watchedMessages
	})
}

func (w *crashWatch) count(batch []*task, crashes []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, t := range batch {
		if !t.retried && t.tries == 0 && t.item.History == lanes.Untried && crashes[i] == 0 {
			w.stream(t).noted++
		}
	}
}

// watchForCrash notes a batch if need be, and waits for its turn. If ready
// is false, the batch has been split and goes back to the queue. The caller
// always calls release, once the try has ended.
func (r *run) watchForCrash(ctx context.Context, batch []*task) (release func(), ready bool, err error) {
	w, t := &r.watch, batch[0]
	if !w.covers(batch) {
		w.alone.RLock()
		return w.alone.RUnlock, true, nil
	}
	// A task may have another name by the time of release.
	names := make([]inboxdb.Name, len(batch))
	for i, t := range batch {
		names[i] = t.arrival.Name
	}
	lock, unlock, alone := w.alone.RLock, w.alone.RUnlock, t.crashed
	if alone {
		lock, unlock = w.alone.Lock, w.alone.Unlock
	}
	lock()
	var crashes []int
	err = r.inTx(ctx, func(tx *transaction) (err error) {
		crashes, err = r.store.NoteAttempts(tx, names, inboxdb.Attempt{Parked: t.parked != 0, Alone: alone, Uptime: time.Since(r.created)})
		return err
	})
	if err != nil {
		return unlock, false, err
	}
	w.count(batch, crashes)

	ready = true
	var noted []inboxdb.Name
	for i, t := range batch {
		if crashes[i] > 0 && !alone {
			t.crashed, t.maxBatch, ready = true, 1, false
		} else if crashes[i] >= 0 {
			noted = append(noted, names[i])
		}
	}
	if t.crashed = t.crashed && !alone; alone && crashes[0] >= maxCrashes {
		t.failure = &parking{outcome: Dead, counted: true, code: codeCrash, message: fmt.Sprintf("the process exited %d times while handling it", crashes[0])}
	}
	return func() {
		defer unlock()
		if len(noted) == 0 {
			return
		}
		// Not even a stop is a crash. A note that stays costs one run alone.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = r.inTx(ctx, func(tx *transaction) error { return r.store.ClearAttempts(tx, noted) })
	}, ready, nil
}
