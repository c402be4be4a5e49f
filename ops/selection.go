package ops

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// selection is the events that a count found, sorted: the position of each in the
// outbox, or a hash of each in the inbox. A filter alone would also take those that
// come to match it before or during the repair.
type selection []uint64

func memberOf(e Event) uint64 {
	if e.Kind != Inbox {
		return uint64(e.Position)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", e.Consumer, e.Source, e.ID))
	return binary.BigEndian.Uint64(sum[:])
}

// search finds the selected events that still match, whatever their route or consumer
// is called by now.
func (s selection) search(tx *bounded.Tx, f Filter, step walk) (batch []Event, last *place, err error) {
	if f.Kind != Inbox {
		if step.positions = s.positions(step); len(step.positions) == 0 {
			return nil, nil, nil
		} else if len(step.positions) == step.limit {
			last = &place{Position: step.positions[step.limit-1]}
		}
		f.Route = ""
		batch, err = findOutbox(tx, f, step)
		return batch, last, err
	}
	successors, err := inboxdb.Successors(tx)
	if err != nil {
		return nil, nil, err
	}
	if successors[f.Consumer] != "" {
		f.Consumer = "" // While a rename lasts, its rows are under both names.
	}
	if a := step.after; a != nil {
		step.after = &place{At: a.At, Consumer: cmp.Or(successors[a.Consumer], a.Consumer), Source: a.Source, ID: a.ID}
	}
	batch, last, err = searchAll(tx, f, step)
	return slices.DeleteFunc(batch, func(e Event) bool { return !s.has(e, successors) }), last, err
}

// has reports whether an event was counted, under any name that its consumer has had.
func (s selection) has(e Event, successors map[string]string) bool {
	found := s.hasMember(memberOf(e))
	for former, present := range successors {
		if counted := e; present == e.Consumer {
			counted.Consumer = former
			found = found || s.hasMember(memberOf(counted))
		}
	}
	return found
}

// positions returns those of an outbox selection that a step goes through, in its order.
func (s selection) positions(step walk) []int64 {
	if step.after != nil {
		if i, _ := slices.BinarySearch(s, uint64(step.after.Position)); step.ascending {
			s = s[min(i+1, len(s)):]
		} else {
			s = s[:i]
		}
	}
	positions := make([]int64, min(len(s), step.limit))
	for i := range positions {
		if positions[i] = int64(s[i]); !step.ascending {
			positions[i] = int64(s[len(s)-1-i])
		}
	}
	return positions
}

func (s selection) hasMember(member uint64) bool {
	_, found := slices.BinarySearch(s, member)
	return found
}

func (s selection) bytes() []byte {
	data := make([]byte, 0, 8*len(s))
	for _, member := range s {
		data = binary.BigEndian.AppendUint64(data, member)
	}
	return data
}

func (s selection) digest() string { return fmt.Sprintf("%.16x", sha256.Sum256(s.bytes())) }

func loadSelection(tx *bounded.Tx, operation int64) (selection, error) {
	data, err := outboxdb.LoadSelection(tx, operation)
	if errors.Is(err, outboxdb.ErrNotFound) {
		return nil, errorf(ErrNotFound, "the list of the events of operation %d is gone; make the change anew", operation)
	}
	s := make(selection, len(data)/8)
	for i := range s {
		s[i] = binary.BigEndian.Uint64(data[8*i:])
	}
	return s, err
}

// shown is the job's count as [Result.Shown] has it.
func (j *job) shown() string { return fmt.Sprintf("%d-%s", j.Started.UnixMicro(), j.Digest) }

func parseShown(text string) (counted time.Time, digest string, err error) {
	at, digest, _ := strings.Cut(text, "-")
	micros, err := strconv.ParseUint(at, 10, 56)
	if err != nil || digest == "" || storable(digest) != nil {
		return counted, "", errorf(ErrInvalid, "%.80q is not the result of a dry run", text)
	}
	return time.UnixMicro(int64(micros)), digest, nil
}

// dryRuns remembers what the latest dry runs showed, since they write nothing.
// Without it, a change that names one goes ahead only if the same events match.
type dryRuns struct {
	mu   sync.Mutex
	runs []dryRun
}

type dryRun struct {
	digest string
	events selection
}

func (d *dryRuns) add(digest string, events selection) {
	const mostRuns, mostEvents = 100, 2_000_000
	d.mu.Lock()
	defer d.mu.Unlock()
	d.runs = slices.Insert(slices.DeleteFunc(d.runs, func(r dryRun) bool { return r.digest == digest }), 0, dryRun{digest, events})
	total := 0
	for i, r := range d.runs[1:] {
		if total += len(r.events); i == mostRuns || total > mostEvents {
			d.runs = slices.Delete(d.runs, i+1, len(d.runs))
			return
		}
	}
}

func (d *dryRuns) find(digest string) selection {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.runs {
		if r.digest == digest {
			return r.events
		}
	}
	return nil
}
