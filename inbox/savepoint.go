package inbox

import (
	"errors"
	"slices"
	"strconv"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
)

const (
	// waryBatches is how many batches set savepoints after a message has failed in one.
	waryBatches = 32
	// A savepoint costs a round trip, and a failure runs the handlers since the last one again.
	minStride = 12
	// With over 64 subtransactions, every session's snapshots get slow. Half are left to handlers.
	maxSavepoints = 32
	// maxFailures is how many messages may fail in a batch before it is split instead.
	maxFailures = 8
)

// savepoints let a batch go on without a message that has failed. They cost a healthy
// batch time, so a transaction has nil unless failures are recent.
type savepoints struct {
	batch     []*task
	admission *inboxdb.Admission
	// One is set before every stride messages. last is the message that the latest is before.
	stride, last int
	withdrawn    []bool
	failures     int
}

func (r *run) newSavepoints(batch []*task, admission *inboxdb.Admission) *savepoints {
	r.wary.Add(-1)
	s := &savepoints{batch: batch, admission: admission, stride: len(batch), last: -1, withdrawn: make([]bool, len(batch))}
	if !r.takesBatches {
		s.stride = max(minStride, (len(batch)+maxSavepoints-1)/maxSavepoints)
	}
	return s
}

// name is new each time, so that a rollback cannot reach an earlier one by mistake.
func (s *savepoints) name() string { return "postern_batch_" + strconv.Itoa(s.last) }

// before sets a savepoint if one is due before message i.
func (s *savepoints) before(tx *transaction, i int) error {
	if s == nil || i%s.stride != 0 || i == s.last {
		return nil
	}
	s.last = i
	return tx.Exec("SAVEPOINT " + s.name())
}

func (s *savepoints) withdrew(i int) bool { return s != nil && s.withdrawn[i] }

// withdraw goes back to the last savepoint, and takes the message that has failed out of
// the transaction, with those that must not pass it. It reports whether the batch can go on.
func (r *run) withdraw(tx *transaction, err error) bool {
	failed, ok := errors.AsType[*handlerError](err)
	if !ok || !tx.batched || !failed.ofItsMessage() {
		return false
	}
	r.wary.Store(waryBatches)
	s := tx.savepoints
	if s == nil || s.failures == maxFailures {
		return false
	}
	if tx.inspect(failed); failed.ending != nil || tx.Exec("ROLLBACK TO "+s.name()) != nil {
		return false
	}
	s.failures++
	// The rollback may have brought back the records of an earlier failure, so all are named.
	if r.store.Withdraw(tx, s.exclude(slices.Index(s.batch, failed.task))) != nil {
		return false
	}
	r.blame(tx.ctx, s.batch, failed)
	return true
}

// exclude marks a message and its followers, and returns all the marked ones that the batch's admission recorded.
func (s *savepoints) exclude(first int) (recorded []inboxdb.Name) {
	lines, names := map[string]bool{}, map[inboxdb.Name]bool{}
	for i, t := range s.batch {
		v := s.admission.Verdict(i)
		counted := v == inboxdb.Duplicate || v == inboxdb.Conflict
		if s.withdrawn[i] = s.withdrawn[i] || i == first || !counted && (lines[t.line] || names[t.arrival.Name]); !s.withdrawn[i] {
			continue
		}
		lines[t.line], names[t.arrival.Name], t.admitted = true, true, false
		if v == inboxdb.Run {
			recorded = append(recorded, t.arrival.Name)
		}
	}
	return recorded
}

// ofItsMessage reports whether a failure says nothing of the transaction, or of the other
// messages in it. After a timeout or in an outage, the next would likely fail as well.
func (e *handlerError) ofItsMessage() bool {
	state, cause := pg.SQLState(e.err), core.Classify(e.err)
	return e.task != nil && !e.interrupted && cause.Code != codeTimeout && cause.Kind != core.KindUnavailable &&
		state != inFailedTransaction && state != causeNeeded && !contended(e.err) && !databaseDown(e.err)
}
