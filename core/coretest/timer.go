package coretest

import (
	"database/sql"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
)

// timers is what has been done to delayed events.
type timers struct {
	cancelled []string
	moved     map[string]time.Time
}

// Cancel is what [core.Writer.Cancel] calls in place of the database. A cancelled timer
// leaves [Tx.Messages]. An id that was not enqueued here counts as an earlier transaction's
// timer, unless it is in TooLate.
func (tx *Tx) Cancel(id string) (bool, error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if slices.Contains(tx.timers.cancelled, id) {
		return true, nil
	}
	waits, err := tx.waits(id)
	if waits {
		tx.messages = slices.DeleteFunc(tx.messages, func(m core.Message) bool { return m.ID == id && !m.AvailableAt.IsZero() })
		tx.timers.cancelled = append(tx.timers.cancelled, id)
		delete(tx.timers.moved, id)
	}
	return waits, err
}

// Reschedule is the same for [core.Writer.Reschedule]. [Tx.Messages] shows the new time.
func (tx *Tx) Reschedule(id string, at time.Time) (bool, error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	waits, err := tx.waits(id)
	if !waits {
		return false, err
	}
	for _, m := range tx.messages {
		switch {
		case m.ID != id || m.AvailableAt.IsZero() || m.ExpiresAt.IsZero():
		case !m.ExpiresAt.After(time.Now()):
			return false, nil
		case !m.ExpiresAt.After(at):
			return false, outboxdb.ErrPastExpiry
		}
	}
	for i := range tx.messages {
		if m := &tx.messages[i]; m.ID == id && !m.AvailableAt.IsZero() {
			m.AvailableAt = at
		}
	}
	if tx.timers.moved == nil {
		tx.timers.moved = map[string]time.Time{}
	}
	tx.timers.moved[id] = at
	return true, nil
}

// waits reports whether a timer can still be changed.
func (tx *Tx) waits(id string) (bool, error) {
	if tx.rolledBack {
		return false, sql.ErrTxDone
	}
	if slices.Contains(tx.TooLate, id) || slices.Contains(tx.timers.cancelled, id) {
		return false, nil
	}
	_, moved := tx.timers.moved[id]
	known, delayed := false, false
	for _, m := range tx.messages {
		if m.ID == id {
			known, delayed = true, delayed || m.AvailableAt.After(time.Now())
		}
	}
	return moved || delayed || !known, nil
}

// Cancelled returns the ids of the timers that were cancelled, in order.
func (tx *Tx) Cancelled() []string {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return slices.Clone(tx.timers.cancelled)
}

// Rescheduled returns the new time of each timer that was moved, by id.
func (tx *Tx) Rescheduled() map[string]time.Time {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return maps.Clone(tx.timers.moved)
}
