package inbox

import (
	"context"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

var persistBackoff = failure.Backoff{First: 50 * time.Millisecond, Longest: 2 * time.Second}

// persist runs a transaction until it commits.
func (r *run) persist(ctx context.Context, action string, fn func(*transaction) error) error {
	return r.keepTrying(ctx, action, func() error { return r.inTx(ctx, fn) })
}

func (r *run) keepTrying(ctx context.Context, action string, try func() error) error {
	var warned time.Time
	for pauses := 0; ; pauses++ {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && time.Since(warned) > time.Minute {
			warned = time.Now()
			r.cfg.Logger.Warn("inbox waits for the database", "action", action, "reason", redact.Text(err))
		}
		if !wake.Sleep(ctx, persistBackoff.After(pauses)) {
			return ctx.Err()
		}
	}
}
