package retention

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/postern/postern/internal/pgschema"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/turn"
)

// Job cleans up after a relay's routes or after one consumer. Neither touches
// another's rows, so one process's default never overrides another's setting.
type Job struct {
	InTx   turn.InTx
	Schema pgschema.Name
	Policy Policy
	Logger *slog.Logger

	// Either Routes or Consumer is set.
	Routes   []string
	Consumer string

	// Progress, if set, is told a sweep's count after each batch.
	Progress func(table string, deleted int64)
}

type task struct {
	table string
	keep  time.Duration
}

// Run cleans regularly until ctx ends, taking turns with the job's other instances.
func (j Job) Run(ctx context.Context) {
	if j.Policy.Disabled {
		return
	}
	policy := j.Policy.WithDefaults()
	owners, tasks := j.Routes, []task{{Outbox, policy.Outbox}, {Workflow, policy.Workflow}}
	if j.Consumer != "" {
		owners, tasks = []string{j.Consumer}, []task{{Inbox, policy.Inbox}, {attempts, min(policy.Inbox, defaultOutbox)}}
	}
	turn.Job{
		InTx: j.InTx, Schema: j.Schema,
		Name:  turn.Name("retention "+tasks[0].table, owners),
		Every: min(max(tasks[0].keep, time.Second), time.Minute),
		Do: func(ctx context.Context) error {
			var failures []error
			for _, t := range append(tasks, task{table: Idempotency}) {
				deleted, err := j.Sweep(ctx, t.table, owners, t.keep)
				if failures = append(failures, err); deleted > 0 {
					j.Logger.DebugContext(ctx, "postern: retention deleted rows", "table", t.table, "rows", deleted)
				}
			}
			return errors.Join(failures...)
		},
		Failed: func(err error) { j.Logger.ErrorContext(ctx, "postern: retention failed", "reason", redact.Text(err)) },
	}.Run(ctx)
}
