package retention

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/purge"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wake"
)

// BatchTimeout bounds a batch, its archiving included.
const BatchTimeout = 30 * time.Second

var purgers = map[string]purge.Func{
	Outbox: outboxdb.PurgeEvents, Workflow: outboxdb.PurgeCommands,
	Inbox: inboxdb.PurgeEvents, attempts: inboxdb.PurgeAttempts, Idempotency: inboxdb.PurgeRecords,
}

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
	next := purge.Batch{Schema: j.Schema, Owners: owners, Keep: keep, After: from, Archive: j.Policy.Archive != nil && table != attempts}
	var lastXID int64
	for conflicts := 0; next.After >= 0; {
		from = next.After
		began := time.Now()
		b, archiving, err := j.batch(ctx, table, next)
		if pg.SQLState(err) == "23503" && conflicts < 10 {
			conflicts++ // A replay was requested just now; the next snapshot has it.
			continue
		}
		if err != nil {
			return from, fmt.Errorf("%s: %w", table, j.Schema.Explain(err))
		}
		// A batch uses one transaction id itself.
		busy := b.XID > lastXID+2
		next.After, lastXID, conflicts = b.Next, b.XID, 0
		if j.Progress != nil {
			j.Progress(table, b.Deleted)
		}
		if j.Logger != nil && b.Deleted > 0 {
			j.Logger.DebugContext(ctx, "postern: retention deleted rows", "table", table, "rows", b.Deleted)
		}
		if busy && next.After >= 0 {
			if !wake.Sleep(ctx, rest(time.Since(began)-archiving)) {
				return from, ctx.Err()
			}
		}
	}
	return from, nil
}

// batch also returns how long its archiving took.
func (j Job) batch(ctx context.Context, table string, b purge.Batch) (result purge.Result, archiving time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, BatchTimeout)
	defer cancel()
	err = j.InTx(ctx, func(tx pg.Tx) (err error) {
		if result, err = purgers[table](ctx, tx, b); err != nil || len(result.Rows) == 0 {
			return err
		}
		began := time.Now()
		if err := j.archive(ctx, table, result.Rows); err != nil {
			// Not wrapped: a code in the user's error says nothing of our statement.
			return fmt.Errorf("the archive failed, so the batch was kept: %v", err) //nolint:errorlint // See above.
		}
		archiving = time.Since(began)
		return nil
	})
	return result, archiving, err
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
