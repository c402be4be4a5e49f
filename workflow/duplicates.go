package workflow

import (
	"context"
	"log/slog"
	"time"

	"github.com/postern/postern/internal/redact"
)

// recheckPeriod is how long after a repeat in doubt a second instance is
// watched for.
const recheckPeriod = time.Hour

// watchPause is the longest time between two looks at the calls in doubt.
const watchPause = 30 * time.Second

// record notes the instances on which a command took effect, and reports any
// beyond the first.
func (w *Worker) record(ctx context.Context, id string, instances []string) error {
	duplicates, err := w.store.complete(ctx, id, instances)
	if len(duplicates) > 0 {
		w.cfg.Logger.ErrorContext(ctx, "postern: workflow: a command took effect more than once; cancel the duplicates and raise Grace",
			slog.String("command", id), slog.Any("duplicates", duplicates))
	}
	return err
}

func (w *Worker) watch(ctx context.Context) {
	ticker := time.NewTicker(min(w.longestCall(), watchPause))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for route := range w.routes.Range {
			if err := w.recheck(ctx, route.(string)); err != nil && ctx.Err() == nil {
				w.cfg.Logger.WarnContext(ctx, "postern: workflow: cannot look for the effects of unanswered calls", slog.String("error", redact.Text(err)))
			}
		}
	}
}

// recheck looks again at the commands that were repeated or discarded although
// their last call was never answered.
func (w *Worker) recheck(ctx context.Context, route string) error {
	doubts, err := w.store.doubts(ctx, route, w.cfg.Grace)
	if err != nil {
		return err
	}
	for _, d := range doubts {
		found, err := w.find(ctx, d.id, d.Command)
		if err == nil && len(found) > 0 {
			err = w.record(ctx, d.id, found)
		}
		if err == nil && d.last {
			err = w.store.dropDoubt(ctx, d.id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
