package inbox

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
)

// waryFor is how long a link asks which messages are in a handler before each write, once it
// has waited for one. Such a handler is in an instance that held the route before.
const waryFor = time.Minute

// parcel is the messages of one call, which are stored together or not at all.
type parcel struct {
	ctx      context.Context
	to       *inboxdb.Recipient
	arrivals []*inboxdb.Arrival
	contents []inboxdb.Content
	size     int
	done     chan error
}

// store parks messages for any instance to take up. Concurrent calls share a transaction.
func (l *link) store(ctx context.Context, to *inboxdb.Recipient, messages []Message) error {
	p := &parcel{ctx: ctx, to: to, done: make(chan error, 1)}
	for i := range messages {
		m := &messages[i]
		envelope, err := marshalStored(m)
		if err != nil {
			return err
		}
		p.arrivals, p.size = append(p.arrivals, localArrival(to.Reading, m)), p.size+m.size()
		p.contents = append(p.contents, inboxdb.Content{Envelope: separators.Replace(envelope), Body: m.Body})
	}
	l.mu.Lock()
	if l.waiting = append(l.waiting, p); !l.writing {
		l.writing = true
		go l.writeAll()
	}
	l.mu.Unlock()
	select {
	case err := <-p.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// localArrival names a message as its consumer would, or else provisionally.
func localArrival(reading inboxdb.Reading, m *Message) *inboxdb.Arrival {
	e, _ := Decode(*m) // The consumer finds the same error, and parks it for that.
	a := newArrival(Config{SkipStale: reading.Guarded}, m, &e)
	if reading.OwnDecode {
		a.ID, a.Dating = unreadID(m, e.ID), inboxdb.Dating{}
	}
	return &a
}

func (l *link) writeAll() {
	for group := l.nextGroup(); len(group) > 0; group = l.nextGroup() {
		l.write(group)
	}
}

// nextGroup takes a transaction's worth of the parcels that are still wanted.
func (l *link) nextGroup() (group []*parcel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count, size, taken := 0, 0, 0
	for _, p := range l.waiting {
		if count >= maxHeld || size >= maxHeldBytes || len(group) == maxHeldLines {
			break
		}
		if taken++; p.ctx.Err() == nil {
			group, count, size = append(group, p), count+len(p.arrivals), size+p.size
		}
	}
	l.waiting, l.writing = slices.Delete(l.waiting, 0, taken), len(group) > 0
	return group
}

// write answers each parcel. What is wrong with one does not fail the others.
func (l *link) write(group []*parcel) {
	wary := time.Since(l.blockedAt) < waryFor
	if wary {
		if group = l.withoutBlocked(group); len(group) == 0 {
			return
		}
	}
	to := group[0].to
	var arrivals []*inboxdb.Arrival
	var contents []inboxdb.Content
	for _, p := range group {
		arrivals, contents = append(arrivals, p.arrivals...), append(contents, p.contents...)
	}
	err := l.db.Store(l.life, to, arrivals, contents)
	switch state := pg.SQLState(err); {
	case err == nil:
		residents.wake(to.Address)
		if !to.Running {
			l.warning.Do(func() { l.log.Warn("postern: a local route's consumer is not running; its events wait in the inbox") })
		}
	case state == lockTimeout && !wary:
		l.blockedAt = time.Now()
		l.write(group)
		return
	case len(group) > 1 && (contended(err) || refusesText(err)):
		l.write(group[:len(group)/2])
		l.write(group[len(group)/2:])
		return
	}
	for _, p := range group {
		p.done <- err
	}
}

// withoutBlocked answers the parcels with a message that a handler has, and returns the rest.
func (l *link) withoutBlocked(group []*parcel) []*parcel {
	var names []inboxdb.Name
	for _, p := range group {
		for _, a := range p.arrivals {
			names = append(names, a.Name)
		}
	}
	inHand, err := l.db.InHand(l.life, group[0].to, names)
	if err != nil {
		return group // The write will tell.
	}
	var free []*parcel
	for _, p := range group {
		if slices.Contains(inHand[:len(p.arrivals)], true) {
			l.blockedAt = time.Now()
			p.done <- errStillHandling
		} else {
			free = append(free, p)
		}
		inHand = inHand[len(p.arrivals):]
	}
	return free
}
