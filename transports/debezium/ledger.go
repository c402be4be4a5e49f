package debezium

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
)

// maxSamples is several for each concurrent call. Forgetting one costs only time.
const maxSamples = 16

// slotState is one look at a slot.
type slotState struct {
	name string
	// server is when the server started. After a failover, positions and LSNs may
	// be used again.
	server time.Time
	// reader is the process that streams from the slot, or zero.
	reader int32
	// confirmed is the LSN up to which the slot says that commits are in Kafka.
	confirmed int64
}

// sample is a set of positions that had all committed by an LSN. It reaches to
// the end of the log, so that one flush of Connect's offsets settles a whole
// backlog and not only the batches in flight.
type sample struct {
	server    time.Time
	lsn       int64
	positions []cursor.Range // normalized
}

func (s sample) has(position int64) bool {
	_, found := slices.BinarySearchFunc(s.positions, position, func(r cursor.Range, position int64) int {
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
	last    slotState
	trusted int64
	samples []sample
}

// observe trusts a slot's LSN only when it is seen to move under one reader. A
// slot that someone drops and makes again jumps ahead with nothing sent, but its
// connector then refuses to start, so it moves no further.
func (l *ledger) observe(now slotState) {
	if now.name != l.last.name || !now.server.Equal(l.last.server) {
		*l = ledger{}
	}
	if now.reader != 0 && now.reader == l.last.reader && l.last.confirmed != 0 && now.confirmed > l.last.confirmed {
		l.trusted = now.confirmed
	}
	l.last = now
}

func (l *ledger) add(s sample) {
	if !s.server.Equal(l.last.server) {
		return
	}
	l.samples = append(l.samples, s)
	l.samples = slices.Delete(l.samples, 0, max(len(l.samples)-maxSamples, 0))
}

func (l *ledger) sampled(position int64) bool {
	return slices.ContainsFunc(l.samples, func(s sample) bool { return s.has(position) })
}

func (l *ledger) confirmed(position int64) bool {
	return slices.ContainsFunc(l.samples, func(s sample) bool { return s.lsn <= l.trusted && s.has(position) })
}
