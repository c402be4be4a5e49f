package core

import (
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/redact"
)

var errRowMissing = errors.New("an undelivered row is no longer in the outbox")

// fetch fills in a flight's missing messages. If it cannot, it returns the
// flight's outcomes.
func (t *term) fetch(f *flight) []error {
	type result struct {
		message *Message
		err     error
	}
	positions := make([]int64, len(f.missing))
	for i, e := range f.missing {
		positions[i] = e.position
	}
	t.mu.Lock()
	anchor := t.anchor
	t.mu.Unlock()
	results := make(map[int64]result, len(positions))
	err := t.in.db.Fetch(t.ctx, positions, int(f.fetched), anchor, func(row *outboxdb.Row) {
		m, err := newMessage(row)
		results[row.Position] = result{m, err}
	})
	if err == nil && len(results) < len(positions) {
		err = errRowMissing
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		if outboxdb.Stale(err) || errors.Is(err, errRowMissing) {
			t.cancel(err)
		} else if t.ctx.Err() == nil && time.Now().After(t.notBefore) {
			t.log.Warn("postern: cannot fetch messages; retrying", "reason", redact.Text(err))
			t.notBefore = time.Now().Add(surveyEvery)
		}
		return f.all(errUnsent)
	}
	for _, e := range f.missing {
		m := results[e.position].message
		if m == nil {
			continue
		}
		m.Attempt, m.Requeued = int(e.attempts)+1, e.parked
		if !e.flying && !e.gone && e.message == nil {
			t.unload(e)
			e.message, e.weight = m, e.size+messageBytes
			t.ahead += int64(e.weight)
		}
	}
	for i, e := range f.entries {
		if r, fetched := results[e.position]; fetched {
			f.batch[i] = r.message
		}
	}
	if bad := slices.Index(f.batch, nil); bad == 0 {
		outcomes := f.all(errUnsent)
		outcomes[0] = results[f.entries[0].position].err
		return outcomes
	} else if bad > 0 {
		// An unreadable message fails only once those before it have gone.
		f.batch = f.batch[:bad]
	}
	return nil
}
