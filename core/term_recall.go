package core

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// recallRows is about the most parked rows that one query brings back.
	recallRows = 5000
	// Due rows and HELD ones each stop coming at their own count of busy rows, so
	// that neither kind can shut the other out.
	busyForDue   = 2 * recallRows
	busyForLines = 4 * recallRows
)

// nextRecall returns when to bring parked rows back into memory.
func (t *term) nextRecall() time.Time {
	switch {
	case !t.stopBy.IsZero():
	case len(t.resumable) > 0 && len(t.busy) < busyForLines:
		return time.Time{}
	case !t.stored.dueAt.IsZero() && len(t.busy) < busyForDue:
		return t.stored.dueAt
	}
	return time.Now().Add(time.Hour)
}

// recall brings back the rows that are due, and the lines of resuming keys.
func (t *term) recall(ctx context.Context) error {
	if due := t.stored.dueAt; !due.IsZero() && !due.After(time.Now()) {
		if err := t.recallDue(ctx); err != nil {
			return err
		}
	}
	return t.recallLines(ctx)
}

func (t *term) recallDue(ctx context.Context) error {
	t.mu.Lock()
	busy := slices.Collect(maps.Keys(t.busy))
	t.mu.Unlock()
	if len(busy) >= busyForDue {
		return nil
	}
	rows, err := t.in.db.Due(ctx, t.route.Name, busy, recallRows)
	if err != nil {
		return err
	}
	t.stored.dueAt = time.Time{}
	if n := len(rows); n > 0 && rows[n-1].Wait > 0 {
		// Rows that fall due close together come back together.
		t.stored.dueAt, rows = time.Now().Add(max(rows[n-1].Wait, 10*time.Millisecond)), rows[:n-1]
	}
	if len(rows) == recallRows {
		t.stored.dueAt = time.Now()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, row := range rows {
		e := parkedEntry(row)
		t.busy[e.position] = struct{}{}
		if row.Line == 0 && row.Key != "" {
			t.due = append(t.due, dueEntry{e, row.Newest})
			continue
		}
		if l := t.lines[e.key]; l != nil {
			l.active++
		}
		t.enqueue(e)
	}
	if t.admitDue(false); len(t.due) > 0 {
		t.in.reader.enqueued.Send()
	}
	t.dispatch()
	return nil
}

func (t *term) recallLines(ctx context.Context) error {
	t.mu.Lock()
	n := min(len(t.resumable), recallRows/4)
	if len(t.busy) >= busyForLines {
		n = 0
	}
	keys := t.resumable[:n]
	t.resumable = t.resumable[n:]
	t.mu.Unlock()
	if n == 0 {
		return nil
	}
	depth := recallRows / n
	rows, err := t.in.db.Lines(ctx, t.route.Name, keys, depth)
	if err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, row := range rows {
		l := t.lines[row.Key]
		if l == nil {
			return fmt.Errorf("the parked event at position %d came back under a key that was not asked for", row.Position)
		}
		t.busy[row.Position] = struct{}{}
		l.active++
		t.enqueue(parkedEntry(row))
	}
	for _, key := range keys {
		// With its whole line in the queue, a key is like any other.
		if l := t.lines[key]; l != nil && l.active < depth {
			delete(t.lines, key)
			for _, e := range l.waiting {
				t.enqueue(e)
			}
		}
	}
	t.dispatch()
	return nil
}
