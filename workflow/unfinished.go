package workflow

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Unfinished is a command that committed but has reached no process.
type Unfinished struct {
	ID          string
	Type        CommandType
	Tenant      string
	Name        string
	BusinessKey string
	// Status is its status in the view workflow_command, such as ops.StatusDead.
	Status string
	// Attempts counts the calls to the engine.
	Attempts  int
	LastError string
	CreatedAt time.Time
}

const unfinishedSQL = `SELECT id, command_type, coalesce(tenant_id, ''), name, business_key, status, attempt_count,
	coalesce(last_error_message, ''), created_at
FROM @schema@.workflow_command
WHERE completed_at IS NULL AND created_at < now() - $1::interval AND status <> 'DISCARDED'
ORDER BY created_at LIMIT $2::bigint`

// Unfinished lists up to limit commands, oldest first, that were submitted more
// than age ago and are neither carried out nor discarded.
func (w *Worker) Unfinished(ctx context.Context, age time.Duration, limit int) ([]Unfinished, error) {
	if limit < 1 {
		return nil, fmt.Errorf("postern: workflow: the limit is %d; it must be positive", limit)
	}
	commands, err := query(ctx, w.store, pgx.RowToStructByPos[Unfinished], unfinishedSQL, age, limit)
	if err != nil {
		return nil, fmt.Errorf("postern: workflow: list unfinished commands: %w", err)
	}
	return commands, nil
}
