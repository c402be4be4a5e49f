package relay

import (
	"context"
	"time"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

const (
	thinEvery = time.Minute
	// Passes over all of the routes' checkpoints take about one part in so many of the time.
	passShare = 20
)

// thinner deletes the checkpoints that the instance's routes no longer need. It works
// apart from their keepers, one short statement at a time, so that no lease waits for it.
type thinner[M any] struct {
	in     *instance[M]
	reader *reader[M]
	routes map[string]thinning
}

// thinning is how far one route has been thinned.
type thinning struct {
	from int64
	// At passAt it starts from the first again, since retention has deleted events.
	at, passAt time.Time
}

func (t *thinner[M]) run(ctx context.Context) {
	for wake.Sleep(ctx, heartbeatEvery) {
		feeds := t.reader.held()
		for _, f := range feeds {
			if time.Now().Before(t.routes[f.route.Name].at) {
				continue
			}
			if err := t.thin(ctx, f.route.Name, len(feeds)); err != nil {
				if ctx.Err() == nil {
					f.log.Warn("postern: cannot thin old checkpoints; retrying", "reason", redact.Text(err))
				}
				wake.Sleep(ctx, thinEvery/4)
				break
			}
		}
	}
}

func (t *thinner[M]) thin(ctx context.Context, route string, routes int) (err error) {
	s, began := t.routes[route], time.Now()
	pass := began.After(s.passAt)
	if pass {
		s.from = 0
	}
	var worked time.Duration
	for more := true; more && err == nil; {
		at := time.Now()
		s.from, more, err = t.in.db.Thin(ctx, route, s.from)
		worked += time.Since(at)
		wake.Sleep(ctx, time.Since(at))
	}
	if s.at = began.Add(thinEvery); pass {
		s.passAt = began.Add(worked * passShare * time.Duration(routes))
	}
	t.routes[route] = s
	return err
}
