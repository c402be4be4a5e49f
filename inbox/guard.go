package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpool"
	"github.com/postern/postern/internal/redact"
)

const (
	guardName = "postern_handler"
	codeEnded = "transaction_ended"
)

var (
	errReadOnly = errors.New("the handler made its transaction read-only, so its skip cannot be recorded")
	// errRerun undoes a batch that began on a wrong guess, as when a handler may
	// have run under another's role.
	errRerun = errors.New("the batch must run again")
)

// guarding makes an admission open the guard too, if a handler is to run.
func (s *store) guarding(admission *txpool.Query, batched bool) *txpool.Query {
	q := *admission
	guard := s.guardSQL
	if !batched {
		guard = `CASE right(verdict, 3) WHEN 'run' THEN ` + guard + ` ELSE '' END`
	}
	q.SQL, q.Second = `SELECT verdict, `+guard+` FROM (`+q.SQL+`) admission (verdict)`, new(string)
	return &q
}

// guardsLate reports whether the guard can wait. Opening one costs the server a fifth
// of a lone message's transaction, and most handlers send only plain queries. So
// where the driver shows each statement, it is opened before the first that is not,
// and from then on with every admission.
func (s *store) guardsLate() bool { return s.firstGuard.Load() != nil && !s.risky.Load() }

// guard sees to it that a handler cannot commit.
func (s *store) guard(tx *transaction) (err error) {
	watcher, watched := tx.session.(txpool.Watcher)
	switch {
	case tx.guard != nil:
	case s.guardsLate():
		tx.guard = s.firstGuard.Load().Unopened()
		watcher.BeforeRisk(func() error {
			s.risky.Store(true)
			return tx.guard.Reopen(tx.ctx, tx.db, s.schema, guardName)
		})
	default:
		tx.allow(statementTimeout)
		tx.guard, err = txguard.Open(tx.ctx, tx.db, s.schema, guardName)
	}
	if err == nil && watched && s.firstGuard.Load() == nil {
		s.firstGuard.Store(tx.guard.Unopened())
	}
	return err
}

// closing returns the statements that go before COMMIT.
func (tx *transaction) closing() string {
	switch {
	case tx.guard == nil:
		return ""
	case tx.batched: // inbox_admit_batch opens a guard of its own, which format 1 closes.
		return strings.TrimPrefix(tx.guard.CloseSQL()+"; CLOSE postern_batch", "; ")
	}
	return tx.guard.CloseSQL()
}

// untouched reports that the last handler is known to have sent no statement.
func (tx *transaction) untouched() bool {
	uses, known := tx.session.Uses()
	return known && uses == tx.usesBefore && tx.session.Check() == nil
}

// Aside runs statements of Postern's after a handler, outside its role and search path.
func (tx *transaction) Aside(statements func() error) error {
	if tx.untouched() {
		return statements()
	}
	tx.allow(statementTimeout)
	return tx.guard.Aside(tx.ctx, tx.db, statements)
}

// skip records a handler's ErrSkip.
func (s *store) skip(tx *transaction, t *task) error {
	return tx.Aside(func() error {
		err := tx.exec(s.skipSQL, t.arrival.ID, s.consumer, t.arrival.Source, t.aggregate(s.guarded))
		if pg.SQLState(err) == readOnly { // This transaction has written, so it is no outage.
			return errReadOnly
		}
		return err
	})
}

const skipSQL = `WITH skipped AS (
		UPDATE @schema@.inbox_event SET status = 'SKIPPED'
		WHERE event_id = $1::text AND consumer = (SELECT @schema@.inbox_present_name($2::text)) AND source_service = $3::text)
	SELECT @schema@.inbox_unapply(@schema@.inbox_present_name($2::text), $4::text) WHERE $4::text <> ''`

// aggregate names the aggregate whose version t has advanced, if any. A parked
// message's arrival holds only its name.
func (t *task) aggregate(guarded bool) string {
	if !guarded || t.event.AggregateID == "" || t.event.AggregateVersion <= 0 {
		return ""
	}
	return aggregateName(&t.event)
}

// separate follows each message of a batch. It keeps the next from running outside
// the transaction, or under this one's role or search path.
//
// That takes a round trip. So where the driver knows that the transaction is open,
// only the first and last are checked, until a handler is seen to change a setting.
func (r *run) separate(tx *transaction, batch []*task, i int, outcome Outcome) error {
	first, last := i == 0, i == len(batch)-1
	handled := outcome == Processed || outcome == Skipped
	if !first && !last && (!handled || !tx.resetsEach && tx.session.Check() == nil) {
		return nil
	}
	tx.allow(statementTimeout)
	handlers, err := tx.guard.Reset(tx.ctx, tx.db)
	if err == nil && handlers != "" {
		r.changesSettings.Store(true)
		if !first && !tx.resetsEach && tx.session.Check() == nil {
			return errRerun
		}
		if tx.resetsEach = true; last {
			err = tx.guard.Resume(tx.ctx, tx.db, handlers)
		}
	}
	if err != nil {
		return &handlerError{task: batch[i], err: err}
	}
	return nil
}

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
	culprit := slices.Index(batch, failed.task)
	if len(batch) == 1 {
		culprit = 0
	}
	affected := batch[max(culprit, 0):]
	switch {
	case committed: // With the record of messages that had yet to run.
	case errors.Is(failed.ending, txguard.ErrEscaped) && culprit >= 0:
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
			t.failure = &parking{outcome: Dead, code: codeEnded, message: redact.Text(reason), committed: committed}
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
	var status string
	err = r.persist(ctx, "learn whether a handler committed", func(tx *transaction) error {
		// A failover can lose the id, and with it the transaction.
		err := tx.queryRow(`SELECT CASE WHEN $1::text::xid8 >= pg_current_xact_id() THEN 'aborted'
			ELSE coalesce(pg_xact_status($1::text::xid8), 'committed') END`, xid).Scan(&status)
		if status == "in progress" {
			return errors.New("the handler's transaction has not ended")
		}
		return err
	})
	return status == "committed", err
}

// reopen takes back the record that a handler committed, so that the message can
// be parked.
func (r *run) reopen(tx *transaction, t *task) error {
	if t.parked != 0 {
		t.arrival, t.parked = newArrival(r.cfg, &t.message, &t.event), 0
	}
	// Only the deletion of a finished row counts as forgetting.
	for _, statement := range [...]string{`UPDATE @schema@.inbox_event SET processed_at = NULL`, `DELETE FROM @schema@.inbox_event`} {
		if err := tx.exec(r.store.schema.SQL(statement+`
			WHERE event_id = $1::text AND consumer = (SELECT @schema@.inbox_present_name($2::text)) AND source_service = $3::text AND status IN ('PROCESSED', 'SKIPPED')`),
			t.arrival.ID, r.store.consumer, t.arrival.Source); err != nil {
			return err
		}
	}
	return nil
}
