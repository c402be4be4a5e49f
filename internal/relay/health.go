package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/redact"
)

const (
	// Every call of a loop has a deadline, so one that takes this long is stuck.
	stuckAfter = 5 * time.Minute
	// A problem that lasts is logged this often.
	remindAfter = 30 * time.Second

	taskLeases = "check leases"
	taskRead   = "read the outbox"
)

var errNotRunning = errors.New("postern: the relay is not running")

// health holds the last result of each of the relay's tasks, and logs changes.
type health struct {
	mu    sync.Mutex
	log   *slog.Logger
	tasks map[string]taskState // nil unless running
}

type taskState struct {
	err        error
	at, logged time.Time
}

func (h *health) start(log *slog.Logger) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tasks != nil {
		return false
	}
	h.log = log
	h.tasks = map[string]taskState{taskLeases: {err: errors.New("not connected yet"), at: time.Now()}}
	return true
}

func (h *health) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tasks = nil
}

// report records a task's result, unless a stop caused it.
func (h *health) report(ctx context.Context, task string, err error) {
	if ctx.Err() != nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	state := taskState{err, time.Now(), h.tasks[task].logged}
	switch {
	case err == nil && !state.logged.IsZero():
		h.log.InfoContext(ctx, "postern: recovered", "task", task)
		state.logged = time.Time{}
	case err != nil && time.Since(state.logged) > remindAfter:
		h.log.ErrorContext(ctx, "postern: task failed; retrying", "task", task, "reason", redact.Text(err))
		state.logged = state.at
	}
	h.tasks[task] = state
}

func (h *health) ready() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tasks == nil {
		return errNotRunning
	}
	for _, task := range slices.Sorted(maps.Keys(h.tasks)) {
		if err := h.tasks[task].err; err != nil {
			return fmt.Errorf("postern: the relay cannot %s: %w", task, redact.Error(err))
		}
	}
	return nil
}

func (h *health) live() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tasks == nil {
		return errNotRunning
	}
	for _, task := range []string{taskLeases, taskRead} {
		if state, ok := h.tasks[task]; ok && time.Since(state.at) > stuckAfter {
			return fmt.Errorf("postern: the relay has not tried to %s since %s", task, state.at.Format(time.RFC3339))
		}
	}
	return nil
}
