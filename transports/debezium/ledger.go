package debezium

import (
	"slices"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
)

// maxSamples is several for each concurrent call. Forgetting one costs only time.
const maxSamples = 16

// sample reaches to the end of the log, so that one flush of Connect's offsets
// settles a whole backlog and not only the batches being published.
type sample outboxdb.Commits

func (s sample) has(position int64) bool {
	_, found := slices.BinarySearchFunc(s.Positions, position, func(r cursor.Range, position int64) int {
		switch {
		case r.Last < position:
			return -1
		case r.First > position:
			return 1
		}
		return 0
	})
	return found
}

// ledger works out which positions a slot has confirmed.
type ledger struct {
	last    outboxdb.Slot
	trusted int64
	samples []sample
}

// observe trusts a slot's LSN only when it is seen to move under one reader. A
// slot that someone drops and makes again jumps ahead with nothing sent, but its
// connector then refuses to start, so it moves no further.
func (l *ledger) observe(now outboxdb.Slot) {
	if now.Name != l.last.Name || !now.Server.Equal(l.last.Server) {
		*l = ledger{}
	}
	if now.Reader != 0 && now.Reader == l.last.Reader && l.last.Confirmed != 0 && now.Confirmed > l.last.Confirmed {
		l.trusted = now.Confirmed
	}
	l.last = now
}

func (l *ledger) add(s sample) {
	if !s.Server.Equal(l.last.Server) {
		return
	}
	l.samples = append(l.samples, s)
	l.samples = slices.Delete(l.samples, 0, max(len(l.samples)-maxSamples, 0))
}

func (l *ledger) sampled(position int64) bool {
	return slices.ContainsFunc(l.samples, func(s sample) bool { return s.has(position) })
}

func (l *ledger) confirmed(position int64) bool {
	return slices.ContainsFunc(l.samples, func(s sample) bool { return s.LSN <= l.trusted && s.has(position) })
}
