package lanes

import (
	"container/heap"
	"time"

	"github.com/postern/postern/internal/keyed"
)

// turns holds, for each pool, the lanes that may have work for it, in order. A lane that
// proves to have none is dropped, and is listed again when that may have changed.
type turns[T any] struct {
	queue       *keyed.Queue[*Item[T]]
	concurrency int // of one lane
	// A lane with so many unanswered calls makes the next at resumeAt.
	patience int
	resumeAt func(time.Time, *Lane[T]) time.Time
	lanes    [pools][]*Lane[T]
	sleepers sleepers[T]
}

// turn is what a lane offers to a pool.
type turn[T any] struct {
	lane    *Lane[T]
	groups  []keyed.Group[*Item[T]]
	probe   bool
	allowed int // by its rate
}

func (t *turns[T]) list(l *Lane[T]) {
	for p := range pools {
		if l.listed[p] {
			continue
		}
		if groups, _ := l.offer(t.queue, p); groups != nil {
			l.listed[p], t.lanes[p] = true, append(t.lanes[p], l)
		}
	}
}

// front returns the first lane that can add to a batch now, or false. The batch may be nil.
func (t *turns[T]) front(now time.Time, p pool, b *Batch[T]) (turn[T], bool) {
	for len(t.lanes[p]) > 0 {
		l := t.lanes[p][0]
		groups, probe := l.offer(t.queue, p)
		another := b == nil || l.batch != b
		full := t.concurrency > 0 && l.calls >= t.concurrency && another
		if groups != nil && !l.paused && !full {
			allowed, at := l.bucket.allows(now)
			var paced time.Time
			if probe {
				paced = l.blame.ProbeAt()
			} else if l.silence.calls >= t.patience && another && p >= slow {
				paced = t.resumeAt(now, l)
			}
			if paced.After(at) {
				at = paced
			}
			if !at.After(now) {
				return turn[T]{l, groups, probe, allowed}, true
			}
			if l.wakeAt.IsZero() || at.Before(l.wakeAt) {
				l.wakeAt = at
				heap.Push(&t.sleepers, sleeper[T]{at, l})
			}
		}
		t.drop(p)
	}
	return turn[T]{}, false
}

// drop removes a pool's first lane.
func (t *turns[T]) drop(p pool) {
	t.lanes[p][0].listed[p] = false
	t.lanes[p][0], t.lanes[p] = nil, t.lanes[p][1:]
}

// pass moves a pool's first lane to the back.
func (t *turns[T]) pass(p pool) {
	if lanes := t.lanes[p]; len(lanes) > 1 {
		t.lanes[p] = append(lanes[1:], lanes[0])
	}
}

// wake lists the lanes whose time has come.
func (t *turns[T]) wake(now time.Time) {
	for len(t.sleepers) > 0 && !t.sleepers[0].at.After(now) {
		l := heap.Pop(&t.sleepers).(sleeper[T]).lane
		l.wakeAt = time.Time{}
		t.list(l)
	}
}

// next returns when the next lane wakes, or the zero time.
func (t *turns[T]) next() time.Time {
	if len(t.sleepers) == 0 {
		return time.Time{}
	}
	return t.sleepers[0].at
}

type sleeper[T any] struct {
	at   time.Time
	lane *Lane[T]
}

// sleepers is a [heap.Interface], earliest first.
type sleepers[T any] []sleeper[T]

func (s sleepers[T]) Len() int           { return len(s) }
func (s sleepers[T]) Less(i, j int) bool { return s[i].at.Before(s[j].at) }
func (s sleepers[T]) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *sleepers[T]) Push(v any)        { *s = append(*s, v.(sleeper[T])) }

func (s *sleepers[T]) Pop() any {
	last := (*s)[len(*s)-1]
	*s = (*s)[:len(*s)-1]
	return last
}
