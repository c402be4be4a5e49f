package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/redact"
)

const codeEnded = "transaction_ended"

// inspect finds out, before the rollback, whether a handler that failed had ended
// its transaction.
func (tx *transaction) inspect(failed *handlerError) {
	if tx.guard == nil || tx.ctx.Err() != nil {
		return
	}
	state := tx.session.Check()
	ending := state
	switch {
	case errors.Is(state, txguard.ErrEnded):
	case pg.SQLState(failed.err) == txguard.Refused:
		ending = txguard.ErrEnded
	case isEnding(failed.err):
		ending = failed.err
	case !isEnding(state) && !tx.untouched():
		_, ending = tx.guard.Reset(tx.ctx, tx.db)
	}
	if !isEnding(ending) {
		return
	}
	failed.ending, failed.xid = ending, tx.guard.XID
	if state == nil {
		failed.task = nil // A new transaction is open, and any handler before may have begun it.
	}
}

func isEnding(err error) bool {
	return errors.Is(err, txguard.ErrEnded) || errors.Is(err, txguard.ErrEscaped)
}

// blameEnding deals with a handler that ended its transaction. If none of its
// writes can have committed, it has failed like any other. Otherwise a retry could
// repeat them, so the message is DEAD, and blameEnding returns true.
func (r *run) blameEnding(ctx context.Context, batch []*task, failed *handlerError) (dead bool) {
	committed, err := r.committed(ctx, failed.xid)
	if err != nil {
		for _, t := range batch {
			r.logger(t).Error("inbox stops before it can tell whether a handler committed this message's record; check that it took effect")
		}
		return true
	}
	if committed {
		failed.ending = txguard.ErrEscaped
	}
	reason := failed.ending
	if !isEnding(failed.err) {
		reason = fmt.Errorf("%w; it returned: %w", reason, failed.err)
	}
	first := slices.Index(batch, failed.task)
	if len(batch) == 1 || r.takesBatches {
		first = 0
	}
	affected := batch[max(first, 0):]
	switch {
	case committed: // With the record of messages that had yet to run.
	case errors.Is(failed.ending, txguard.ErrEscaped) && r.takesBatches: // Its writes may be for any of them.
	case errors.Is(failed.ending, txguard.ErrEscaped) && first >= 0:
		affected = affected[:1]
	default:
		if failed.lost = false; core.Classify(failed.err).Kind == core.KindPlain {
			failed.err = &core.Failure{Kind: core.KindRetryable, Code: codeEnded, Err: reason}
		}
		return false
	}
	for _, t := range affected {
		if t.admitted {
			t.maxBatch = 1
			t.failure = &parking{outcome: Dead, counted: true, code: codeEnded, message: redact.Text(reason), committed: committed}
			r.logger(t).Error("inbox message may have taken effect in part", "reason", t.failure.message)
		}
	}
	return true
}

// committed waits until the database says whether a transaction committed.
func (r *run) committed(ctx context.Context, xid string) (committed bool, err error) {
	if xid == "" { // Its guard was never opened.
		return false, nil
	}
	err = r.persist(ctx, "learn whether a handler committed", func(tx *transaction) (err error) {
		committed, err = txguard.Committed(tx.ctx, tx.db, xid)
		return err
	})
	return committed, err
}
