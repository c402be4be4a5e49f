package inboxtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// Broker is a real broker, and the source under test.
type Broker struct {
	// Create makes a new topic or exchange, of which each group gets every
	// message, and returns an address that Publish and Open understand.
	Create func(t *testing.T, groups ...string) (address string)
	// Publish sends messages in order, with a bare client, and returns once the
	// broker has them. It sends Key, Headers and Body unchanged, and adds no id.
	Publish func(t *testing.T, address string, messages ...inbox.Message)
	// Open is also given to [Roles].
	Open Open
}

// Open returns one instance's source for a group. It may run in a child process.
// Give it the shortest session timeout, since tests wait for killed instances.
type Open func(address, group string) (inbox.Source, error)

// Run checks the inbox's promises with messages from a broker.
func Run(t *testing.T, b Broker) {
	for name, test := range map[string]func(*testing.T, Broker){
		"OneEffectPerConsumer":        oneEffectPerConsumer,
		"SourcesShareAnID":            sourcesShareAnID,
		"MessagesWithoutIDs":          messagesWithoutIDs,
		"OddMessages":                 oddMessages,
		"PoisonHoldsOnlyItsKey":       poisonHoldsOnlyItsKey,
		"SlowRetryOnTwoInstances":     slowRetryOnTwoInstances,
		"SmallPool":                   smallPool,
		"StopInAHandler":              stopInAHandler,
		"DatabaseStopsConsumerKilled": databaseStopsConsumerKilled,
		"OneInstanceLosesItsDatabase": oneInstanceLosesItsDatabase,
		"MessageExitsTheProcess":      messageExitsTheProcess,
		"RandomKills":                 randomKills,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

const group = "test"

var errPoison = errors.New("the handler cannot take this")

func (b Broker) source(t *testing.T, address, group string) inbox.Source {
	source, err := b.Open(address, group)
	require.NoError(t, err)
	return source
}

// filled returns the address of a new topic that holds the messages.
func (b Broker) filled(t *testing.T, messages ...inbox.Message) string {
	address := b.Create(t, group)
	b.Publish(t, address, messages...)
	return address
}

func oneEffectPerConsumer(t *testing.T, b Broker) {
	db, address := New(t), b.Create(t, "billing", "shipping")
	b.Publish(t, address, Message("1", "a"), Message("1", "a"))
	for _, name := range []string{"billing", "shipping"} {
		db.Start(inbox.Config{Name: name}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			return Apply(ctx, tx, core.Event{Payload: []byte(name)})
		}, b.source(t, address, name))
	}
	db.WaitCount(2, `postern.inbox_event WHERE duplicate_count > 0 AND status = 'PROCESSED'`)
	assert.ElementsMatch(t, []string{"billing", "shipping"}, db.Effects())
}

func sourcesShareAnID(t *testing.T, b Broker) {
	db, address := New(t), b.filled(t, Message("1", "a", "source", "east"), Message("1", "a", "source", "west"))
	db.Start(inbox.Config{}, Apply, b.source(t, address, group))
	db.WaitCount(2, "effect")
	assert.ElementsMatch(t, []string{"east", "west"}, db.Strings(`SELECT source_service FROM postern.inbox_event`))
}

func messagesWithoutIDs(t *testing.T, b Broker) {
	db := New(t)
	address := b.filled(t, inbox.Message{Key: "a", Body: []byte("one")}, inbox.Message{Key: "a", Body: []byte("two")}, Message("good", "a"))
	db.Start(inbox.Config{}, Apply, b.source(t, address, group))
	db.WaitCount(3, "postern.inbox_event")
	assert.Equal(t, []string{"good"}, db.Effects())
	assert.ElementsMatch(t, []string{"one DEAD no_id", "two DEAD no_id"},
		db.Strings(`SELECT concat_ws(' ', convert_from(payload, 'UTF8'), status, last_error_code) FROM postern.inbox_parked`))
}

// oddMessages parks each message, and checks that its retry sees the same bytes.
func oddMessages(t *testing.T, b Broker) {
	long := strings.Repeat("x", 10_000)
	odd := []inbox.Message{Message(long+"1", "a"), Message(long+"2", "a"), Message("nul\x00", "a"), Message("bad\xff", "a"), Message("null", "a")}
	odd[2].Headers = append(odd[2].Headers, inbox.Header{Name: "odd", Value: "\x00\xff%41"})
	odd[4].Body = nil
	db, address := New(t), b.filled(t, append(odd, Message("last", "b"))...)

	var mended atomic.Bool
	seen := make(chan core.Event, 100)
	db.Start(inbox.Config{}, func(_ context.Context, _ pgx.Tx, e core.Event) error {
		if e.ID == "last" {
			return nil
		}
		if !mended.Load() {
			return core.Permanent(errPoison)
		}
		seen <- e
		return nil
	}, b.source(t, address, group))
	db.WaitCount(len(odd), "postern.inbox_parked")
	db.WaitStatus("last", "PROCESSED")
	mended.Store(true)
	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked`)
	db.WaitCount(len(odd)+1, `postern.inbox_event WHERE status = 'PROCESSED'`)
	require.Len(t, seen, len(odd))
	for _, m := range odd {
		want, err := inbox.Decode(m)
		require.NoError(t, err)
		got := <-seen
		assert.Equal(t, want.ID, got.ID)
		assert.Equal(t, string(want.Payload), string(got.Payload))
		assert.Equal(t, want.Headers["odd"], got.Headers["odd"])
	}
}

func poisonHoldsOnlyItsKey(t *testing.T, b Broker) {
	db, address := New(t), b.filled(t, Message("a1", "a"), Message("a2", "a"), Message("b1", "b"))
	_, stop := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "a1" {
			return errPoison
		}
		return Apply(ctx, tx, e)
	}, b.source(t, address, group))
	db.WaitStatus("a1", "FAILED")
	db.WaitStatus("a2", "HELD")
	db.WaitStatus("b1", "PROCESSED")
	stop()

	db.Start(inbox.Config{}, Apply, b.source(t, address, group))
	b.Publish(t, address, Message("a3", "a"))
	db.WaitStatus("a3", "HELD")
	assert.Zero(t, db.Count(`postern.inbox_event WHERE duplicate_count > 0 AND event_id LIKE 'a%'`), "parked messages are acknowledged")
	db.Operate("retry", "a1")
	db.WaitCount(4, "effect")
	assert.Equal(t, []string{"b1", "a1", "a2", "a3"}, db.Effects())
}

func slowRetryOnTwoInstances(t *testing.T, b Broker) {
	db, address := New(t), b.filled(t, Message("a1", "a"))
	var mended atomic.Bool
	var retries atomic.Int32
	handler := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "a1" && !mended.Load() {
			return core.Permanent(errPoison)
		} else if e.ID == "a1" {
			retries.Add(1)
			time.Sleep(3 * time.Second) // Several polls of the other instance.
		}
		return Apply(ctx, tx, e)
	}
	for range 2 {
		Start(t, inbox.Pgx(Pool(t, db.URL, 3)), inbox.Config{}, handler, b.source(t, address, group))
	}
	db.WaitStatus("a1", "DEAD")
	mended.Store(true)
	db.Operate("retry", "a1")
	testenv.Eventually(t, "the retry to begin", func() bool { return retries.Load() > 0 })
	b.Publish(t, address, Message("a2", "a"))
	db.WaitCount(2, "effect")
	assert.Equal(t, []string{"a1", "a2"}, db.Effects())
	assert.EqualValues(t, 1, retries.Load())
}

func smallPool(t *testing.T, b Broker) {
	var messages []inbox.Message
	for i := range 20 {
		messages = append(messages, Message(fmt.Sprint(i), fmt.Sprint(i)))
	}
	db, address := New(t), b.filled(t, messages...)
	outbox, err := newOutbox()
	require.NoError(t, err)
	Start(t, inbox.Pgx(Pool(t, db.URL, 2)), inbox.Config{Workers: 20}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		time.Sleep(50 * time.Millisecond)
		return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Booked"})
	}, b.source(t, address, group))
	db.WaitCount(20, "postern.outbox")
	assert.Equal(t, 20, db.Count(`postern.inbox_event i JOIN postern.outbox o ON o.causation_id = i.event_id WHERE i.attempt_count = 1`))
}

func stopInAHandler(t *testing.T, b Broker) {
	db, address := New(t), b.filled(t, Message("a1", "a"), Message("a2", "a"))
	var begun atomic.Bool
	_, stop := db.Start(inbox.Config{StopTimeout: 50 * time.Millisecond}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		err := Apply(ctx, tx, e)
		begun.Store(true)
		<-ctx.Done()
		return core.Permanent(errors.Join(err, ctx.Err()))
	}, b.source(t, address, group))
	testenv.Eventually(t, "the handler to begin", begun.Load)
	stop()
	assert.Zero(t, db.Count("postern.inbox_event"))

	db.Start(inbox.Config{}, Apply, b.source(t, address, group))
	db.WaitCount(2, "effect")
	assert.Equal(t, []string{"a1", "a2"}, db.Effects())
}
