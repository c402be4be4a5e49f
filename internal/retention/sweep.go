package retention

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/dbtx"
	"github.com/postern/postern/internal/text"
)

// BatchTimeout bounds a batch, its archiving included.
const BatchTimeout = 30 * time.Second

// rest is the pause after a batch while others write. It does not grow twelvefold
// with a slow batch, or a busy server would add rows faster than it lost them.
func rest(batch time.Duration) time.Duration { return min(12*batch, batch+150*time.Millisecond) }

// Sweep deletes a table's rows that have been settled for longer than keep, and
// returns how many. Owners are routes, where nil means all, or one consumer.
func (j Job) Sweep(ctx context.Context, table string, owners []string, keep time.Duration) (int64, error) {
	scope, err := json.Marshal(owners)
	if err != nil {
		return 0, err
	}
	archive := j.Policy.Archive != nil && table != attempts
	query := j.Schema.SQL(statement(table, archive))
	var total, after, lastXID int64
	for conflicts := 0; after >= 0; {
		began := time.Now()
		b, err := j.batch(ctx, table, query, after, keep.Seconds(), string(scope))
		if dbtx.SQLState(err) == "23503" && conflicts < 10 {
			conflicts++ // A replay was requested just now; the next snapshot has it.
			continue
		}
		if err != nil {
			return total, fmt.Errorf("%s: %w", table, j.Schema.Explain(err))
		}
		// A batch uses one transaction id itself.
		busy := b.xid > lastXID+2
		total, after, lastXID, conflicts = total+b.deleted, b.next, b.xid, 0
		if j.Progress != nil {
			j.Progress(table, total)
		}
		if busy && after >= 0 {
			select {
			case <-ctx.Done():
				return total, ctx.Err()
			case <-time.After(rest(time.Since(began) - b.archiving)):
			}
		}
	}
	return total, nil
}

type batch struct {
	deleted, next, xid int64
	archiving          time.Duration
}

func (j Job) batch(ctx context.Context, table, query string, args ...any) (b batch, err error) {
	ctx, cancel := context.WithTimeout(ctx, BatchTimeout)
	defer cancel()
	err = j.InTx(ctx, func(tx dbtx.Tx) error {
		if _, err := tx.ExecContext(ctx, settingsSQL); err != nil {
			return err
		}
		if table == Outbox {
			if _, err := tx.ExecContext(ctx, j.Schema.SQL(verifySQL)); err != nil {
				return err
			}
		}
		var rows []byte
		if err := dbtx.QueryRow(ctx, tx, query, args...).Scan(&b.deleted, &b.next, &b.xid, &rows); err != nil || len(rows) == 0 {
			return err
		}
		began := time.Now()
		if err := j.archive(ctx, table, rows); err != nil {
			// Not wrapped: a code in the user's error says nothing of our statement.
			return fmt.Errorf("the archive failed, so the batch was kept: %v", err) //nolint:errorlint // See above.
		}
		b.archiving = time.Since(began)
		return nil
	})
	return b, err
}

func (j Job) archive(ctx context.Context, table string, array []byte) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = errors.New(text.Panic(value))
		}
	}()
	var rows []json.RawMessage
	if err := json.Unmarshal(array, &rows); err != nil {
		return err
	}
	return j.Policy.Archive(ctx, table, rows)
}
