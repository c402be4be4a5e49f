package inbox

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/stall"
)

// discarding parks a message so that an operator can discard it.
var discarding = &parking{outcome: Dead, code: "discard_requested", message: "an operator asked to discard it before it was parked"}

// obey lets go of the messages that operators want to discard.
func (w *watcher) obey(ctx context.Context, report stall.Report, toPark []string) {
	if len(toPark) > 0 {
		w.queue.interruptParked(toPark)
	}
	for _, e := range report.Named() {
		if i := slices.Index(toPark, inboxdb.ParkRequest(e)); i >= 0 {
			toPark = slices.Delete(toPark, i, i+1)
			w.giveUp(ctx, inboxdb.Name{Source: e.Source, ID: e.ID})
		}
	}
}

// interruptParked cancels the handlers of some parked messages. Their discard waits for the key's lock, and so gets it next.
func (q *queue) interruptParked(requests []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for t := q.all.oldest; t != nil; t = t.newer {
		if t.polled != 0 && t.worker != nil && slices.Contains(requests, inboxdb.ParkRequest(stall.Event{Source: t.name.Source, ID: t.name.ID})) {
			t.worker.interrupt()
		}
	}
}

// giveUp parks a copy of a message, for an operator to discard. The task in the queue is
// then a duplicate, whichever worker or instance next tries it.
func (w *watcher) giveUp(ctx context.Context, name inboxdb.Name) {
	// One that waits for Decode never looks for a copy, so it is parked itself, at its next try.
	w.queue.eachUnparked(name, func(t *task) { t.givenUp = true })
	if isPlaceholder(name.ID) { // Decode may yet name it otherwise than a copy.
		return
	}
	var m *Message
	if s := w.queue.starving(); s != nil && s.name == name {
		m = &s.message
	}
	if w.queue.eachUnparked(name, func(t *task) { m = new(t.message) }); m == nil {
		return
	}
	t := w.newTask(ctx, *m)
	content, err := t.content()
	if err == nil {
		// A handler may hold the key's lock. Waiting for that first comes before any further try.
		defer time.AfterFunc(100*time.Millisecond, func() {
			w.queue.eachUnparked(name, func(t *task) {
				if t.worker != nil {
					t.worker.interrupt()
				}
			})
		}).Stop()
		err = w.inTxAnyhow(ctx, func(tx *transaction) error {
			_, err := w.store.Park(tx, &t.arrival, content, discarding.stored())
			return err
		})
	}
	if err != nil && ctx.Err() == nil {
		w.logger(t).Warn("inbox cannot park a message that an operator wants to discard", "reason", redact.Text(err))
	}
}

// eachUnparked visits the deliveries of a message, under the queue's lock.
func (q *queue) eachUnparked(name inboxdb.Name, visit func(*task)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for t := q.all.oldest; t != nil; t = t.newer {
		if t.name == name && t.polled == 0 {
			visit(t)
		}
	}
}
