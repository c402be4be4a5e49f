package retention

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/text"
)

// BatchTimeout bounds a batch, its archiving included.
const BatchTimeout = 30 * time.Second

// rest is the pause after a batch while others write. It does not grow twelvefold
// with a slow batch, or a busy server would add rows faster than it lost them.
func rest(batch time.Duration) time.Duration { return min(12*batch, batch+150*time.Millisecond) }

// Sweep deletes the rows of each rule that have been settled for longer than its
// Keep. Routes with one period share a pass over the log.
func (j Job) Sweep(ctx context.Context, rules []Rule) error {
	rules = slices.SortedStableFunc(slices.Values(rules), func(a, b Rule) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Keep, b.Keep))
	})
	var failures []error
	var owners []string
	for i, r := range rules {
		owners = append(owners, r.Owner)
		if next := i + 1; r.Table != Inbox && next < len(rules) && rules[next].Table == r.Table && rules[next].Keep == r.Keep {
			continue
		}
		_, err := j.sweep(ctx, r.Table, owners, r.Keep, 0)
		failures, owners = append(failures, err), nil
	}
	return errors.Join(failures...)
}

// sweep begins after a place in the table, and returns where its last batch began.
func (j Job) sweep(ctx context.Context, table string, owners []string, keep time.Duration, from int64) (int64, error) {
	scope, err := json.Marshal(owners)
	if err != nil {
		return 0, err
	}
	archive := j.Policy.Archive != nil && table != attempts
	query := j.Schema.SQL(statement(table, archive))
	var lastXID int64
	for after, conflicts := from, 0; after >= 0; {
		from = after
		began := time.Now()
		b, err := j.batch(ctx, table, query, after, keep.Seconds(), string(scope))
		if pg.SQLState(err) == "23503" && conflicts < 10 {
			conflicts++ // A replay was requested just now; the next snapshot has it.
			continue
		}
		if err != nil {
			return from, fmt.Errorf("%s: %w", table, j.Schema.Explain(err))
		}
		// A batch uses one transaction id itself.
		busy := b.xid > lastXID+2
		after, lastXID, conflicts = b.next, b.xid, 0
		if j.Progress != nil {
			j.Progress(table, b.deleted)
		}
		if j.Logger != nil && b.deleted > 0 {
			j.Logger.DebugContext(ctx, "postern: retention deleted rows", "table", table, "rows", b.deleted)
		}
		if busy && after >= 0 {
			select {
			case <-ctx.Done():
				return from, ctx.Err()
			case <-time.After(rest(time.Since(began) - b.archiving)):
			}
		}
	}
	return from, nil
}

type batch struct {
	deleted, next, xid int64
	archiving          time.Duration
}

func (j Job) batch(ctx context.Context, table, query string, args ...any) (b batch, err error) {
	ctx, cancel := context.WithTimeout(ctx, BatchTimeout)
	defer cancel()
	err = j.InTx(ctx, func(tx pg.Tx) error {
		if _, err := tx.ExecContext(ctx, settingsSQL); err != nil {
			return err
		}
		if table == Outbox {
			if _, err := tx.ExecContext(ctx, j.Schema.SQL(verifySQL)); err != nil {
				return err
			}
		}
		var rows []byte
		if err := pg.QueryRow(ctx, tx, query, args...).Scan(&b.deleted, &b.next, &b.xid, &rows); err != nil || len(rows) == 0 {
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
