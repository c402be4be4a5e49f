package cause

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

// FollowUps gives ids to the events that one run of a handler enqueues. Another
// run for the same event gives the same ids. How they are made must never change,
// or a replay after an upgrade would repeat its follow-ups.
type FollowUps struct {
	// Seed is the consumer's original name, unless the event has a seed of its own.
	Seed string
	// Of is called only if an id is needed.
	Of func() Root
	// Skipped reports a follow-up that its route already has.
	Skipped func(route, id, eventType string)

	mu     sync.Mutex
	counts map[kind]uint64
	ended  bool
}

type kind struct{ source, eventType string }

type followUpsKey struct{}

// Begin returns the handler's context.
func (f *FollowUps) Begin(ctx context.Context) context.Context {
	return context.WithValue(ctx, followUpsKey{}, f)
}

// End stops the giving of ids. Whatever still holds the handler's context is
// other work, which would not come again with the event.
func (f *FollowUps) End() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = true
}

// Handling returns the FollowUps of the running handler that ctx is from, or nil. Those
// of a batch handler are the ones of the event that ctx names.
func Handling(ctx context.Context) *FollowUps {
	f, _ := ctx.Value(followUpsKey{}).(*FollowUps)
	if f == nil {
		if b := BatchOf(ctx); b != nil {
			return b.FollowUps(From(ctx))
		}
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return nil
	}
	return f
}

// Next returns the id of the next event of a type from a writer's source.
func (f *FollowUps) Next(source, eventType string) string {
	f.mu.Lock()
	if f.counts == nil {
		f.counts = map[kind]uint64{}
	}
	k := kind{source, eventType}
	f.counts[k]++
	count := f.counts[k]
	f.mu.Unlock()

	root := f.Of()
	sum := digest(binary.BigEndian.AppendUint64(nil, count), string(root.bytes[:]), f.Seed, source, eventType)
	var id uuid.UUID
	copy(id[:timeBytes], root.bytes[:])
	copy(id[timeBytes:], sum[:])
	id[6], id[8] = id[6]&0x0f|0x70, id[8]&0x3f|0x80 // version 7, RFC 9562 variant
	return id.String()
}

// Key returns an effect's idempotency key for an event. Like a follow-up id, it must never change.
// It has the form of a random UUID, which is the one that gateways ask for.
func Key(seed, source, id string) string {
	sum := digest([]byte("effect"), seed, source, id)
	key := uuid.UUID(sum[:16])
	key[6], key[8] = key[6]&0x0f|0x40, key[8]&0x3f|0x80
	return key.String()
}

// timeBytes is the length of a UUIDv7's time, which is in milliseconds.
const timeBytes = 6

// Root is what follow-ups take from the incoming event.
type Root struct {
	id string
	// bytes go into their ids: a time, then a digest of its source and id.
	bytes [timeBytes + 16]byte
}

// RootOf returns the Root of e. A time is of use only if every copy of e has the
// same one. That of a UUIDv7 is; OccurredAt is not if e has a cause, since it may
// be a follow-up that was made again. Without either, the time is zero.
func RootOf(e Event, hasCause bool) Root {
	root := Root{id: e.ID}
	if id, err := uuid.Parse(e.ID); err == nil && id.Version() == 7 {
		copy(root.bytes[:timeBytes], id[:])
	} else if !hasCause && e.OccurredAt.After(time.Unix(0, 0)) {
		copy(root.bytes[:], binary.BigEndian.AppendUint64(nil, uint64(e.OccurredAt.UnixMilli()))[8-timeBytes:])
	}
	sum := digest(nil, e.Source, e.ID)
	copy(root.bytes[timeBytes:], sum[:])
	return root
}

// String returns the form that SQL reads: a causation id, a space, and the bytes in
// hex. They also stand in for an id that not every database or enqueue would take.
func (r Root) String() string {
	digits := hex.EncodeToString(r.bytes[:])
	if len(r.id) > maxIDBytes || strings.ContainsFunc(r.id, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return digits + " " + digits
	}
	return r.id + " " + digits
}

const maxIDBytes = 255

func digest(head []byte, parts ...string) [sha256.Size]byte {
	for _, part := range parts {
		head = append(binary.AppendUvarint(head, uint64(len(part))), part...)
	}
	return sha256.Sum256(head)
}
