package inbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

// localRoutes would make an event DEAD at its first failed attempt.
func localRoutes() []core.Route {
	return []core.Route{{Name: "local", Transport: inbox.Local("test"), Retry: core.RetryPolicy{MaxAttempts: 1}}}
}

// relayAlone is a process with a relay and no consumer.
func relayAlone(ctx context.Context, args []string) error {
	relay, err := core.NewRelay(args[0], core.RelayConfig{Routes: localRoutes()})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// service is a database with a local route to the consumer "test".
type service struct {
	*inboxtest.DB
	t      *testing.T
	outbox *outboxtest.Outbox
	routes []core.Route
}

func newService(t *testing.T) *service { return serviceOn(t, inboxtest.New(t)) }

func serviceAt(t *testing.T, url string) *service { return serviceOn(t, inboxtest.At(t, url)) }

func serviceOn(t *testing.T, db *inboxtest.DB) *service {
	return &service{db, t, outboxtest.On(t, db.URL), localRoutes()}
}

// labelled returns events with these ids and payloads, whose first letters are their keys.
func labelled(labels ...string) (events []core.Event) {
	for _, label := range labels {
		events = append(events, core.Event{ID: label, Type: "Paid", Key: label[:1], Payload: []byte(label)})
	}
	return events
}

func (s *service) put(labels ...string) { s.outbox.Enqueue(s.routes, labelled(labels...)...) }

func (s *service) relay() (stop func()) {
	return s.outbox.StartRelay(core.RelayConfig{Routes: s.routes})
}

func (s *service) consume(cfg inbox.Config, handler inbox.Handler[pgx.Tx]) (stop func()) {
	c, stop := s.Start(cfg, handler)
	testenv.Eventually(s.t, "the consumer to be ready", func() bool { return c.Ready() == nil })
	return stop
}

func (s *service) waitPublished() {
	s.t.Helper()
	testenv.Eventually(s.t, "every event to be published", func() bool { return s.Count(`postern.outbox_event WHERE status <> 'PUBLISHED'`) == 0 })
}

func (s *service) waitHandled() {
	s.t.Helper()
	s.waitPublished()
	testenv.Eventually(s.t, "nothing to be parked", func() bool { return s.Count(`postern.inbox_parked`) == 0 })
}

// as returns the URL of a role with the least rights for some work.
func (s *service) as(accesses ...migrations.Access) string {
	s.Exec(`REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern FROM PUBLIC; GRANT ALL ON effect, effect_n_seq TO PUBLIC`)
	role, url := testenv.Role(s.t, s.URL, "local")
	for _, access := range accesses {
		grants, err := migrations.Grants("", access, role)
		require.NoError(s.t, err)
		s.Exec(grants)
	}
	return url
}

// countdown is a handler that follows each number but zero with the next below it.
func countdown(t *testing.T, routes []core.Route) inbox.Handler[pgx.Tx] {
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: routes})
	require.NoError(t, err)
	return func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		n, _ := strconv.Atoi(string(e.Payload))
		if err := apply(ctx, tx, e); err != nil || n == 0 {
			return err
		}
		return writer.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Counted", Key: e.Key, Payload: []byte(strconv.Itoa(n - 1))})
	}
}

func TestLocalRoutesChainAndFanOutFromMemory(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.routes = []core.Route{
		{Name: "paid", Match: core.Type("Paid"), Transport: inbox.Local("test")},
		{Name: "counted", Match: core.Type("Counted"), Transport: inbox.Local("test")},
		{Name: "audit", Transport: inbox.Local("audit")},
	}
	s.put("3")
	s.outbox.StartRelay(core.RelayConfig{Routes: s.routes, Hooks: core.RelayHooks{
		Publish: func(_ string, next core.TransportFunc) core.TransportFunc {
			return func(ctx context.Context, batch []*core.Message) []error {
				next(ctx, batch)
				return next(ctx, batch)
			}
		},
	}})
	s.consume(inbox.Config{Name: "audit"}, func(context.Context, pgx.Tx, core.Event) error { return nil })
	s.consume(inbox.Config{}, countdown(t, s.routes))
	s.WaitCount(8, `postern.inbox_event WHERE status = 'PROCESSED' AND duplicate_count = 1 AND broker = 'local'`)
	assert.Equal(t, []string{"3", "2", "1", "0"}, s.Effects())

	const stored = `SELECT last_value::text FROM postern.inbox_bell`
	before := s.Strings(stored)
	s.put("1")
	s.WaitCount(6, "effect")
	assert.Equal(t, before, s.Strings(stored), "nothing is stored for a consumer that runs beside the relay")
}

func TestRelayInAnotherProcessDoesNotWaitForTheConsumersPoll(t *testing.T) {
	t.Parallel()
	const hops = 30
	s := newService(t)
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, s.as(migrations.Consumer, migrations.Writer), 2)), inbox.Config{}, countdown(t, s.routes))
	testenv.StartChild(t, "relay", s.as(migrations.Relay))
	s.put(strconv.Itoa(hops))
	s.WaitCount(1, "effect")
	began := time.Now()
	s.WaitCount(hops+1, "effect")
	assert.Less(t, time.Since(began), hops*time.Second/4)
}

func TestLocalRoutesOfOneProcessNeverCross(t *testing.T) {
	t.Parallel()
	// The copy has all that the consumer has written, and so has the other schema.
	original := outboxtest.Database(t, "")
	for _, schema := range []string{"postern", "other"} {
		_, err := migrations.Up(t.Context(), original, schema)
		require.NoError(t, err)
		testenv.Exec(t, original, `INSERT INTO `+schema+`.inbox_consumer (consumer, seen_at, reading) VALUES ('test', now(), '{}')`)
	}
	clone, err := url.Parse(testenv.Database(t))
	require.NoError(t, err)
	testenv.Exec(t, testenv.PostgresURL(t), `DROP DATABASE `+clone.Path[1:])
	testenv.Exec(t, testenv.PostgresURL(t), `CREATE DATABASE `+clone.Path[1:]+` TEMPLATE `+testenv.Value[string](t, original, `SELECT current_database()::text`))

	here, there := serviceAt(t, original), serviceAt(t, clone.String())
	here.consume(inbox.Config{}, apply)
	there.consume(inbox.Config{Schema: "other"}, apply)
	there.put("a1")
	there.relay()
	there.WaitStatus("a1", "HELD")
	outboxtest.StartRelay(t, testenv.ViaPgBouncer(t, there.URL), core.RelayConfig{Routes: there.routes, Schema: "other"})
	there.Exec(`SELECT other.enqueue('local', 'local', 'Paid', 'b1')`)
	there.WaitCount(1, "effect")
	assert.Equal(t, []string{"b1"}, there.Effects())
	assert.Empty(t, here.Effects())
}

func TestLocalRouteKeepsOrderWhileInstancesComeAndGo(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]inbox.Config{
		"batches":    {BatchSize: 10},
		"own decode": {Decode: ownIDs},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, random := newService(t), rand.New(rand.NewPCG(1, 2))
			cfg.Retry.Backoff = []time.Duration{10 * time.Millisecond}
			var calls atomic.Int32
			flaky := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if calls.Add(1)%40 == 0 {
					return errPoison
				}
				return apply(ctx, tx, e)
			}
			stopConsumer, stopRelay := s.consume(cfg, flaky), s.relay()
			var want []string
			for round := range 6 {
				for range 20 {
					want = append(want, fmt.Sprintf("%c%03d", 'a'+random.IntN(4), len(want)))
				}
				s.put(want[len(want)-20:]...)
				s.WaitCount(len(want)-random.IntN(20), "postern.inbox_event")
				switch round % 3 {
				case 0:
					stopConsumer()
				case 1:
					stopConsumer = s.consume(cfg, flaky)
				default:
					stopRelay()
					stopRelay = s.relay()
				}
			}
			s.waitHandled()
			got := s.Effects()
			slices.SortStableFunc(got, func(a, b string) int { return strings.Compare(a[:1], b[:1]) })
			slices.Sort(want)
			assert.Equal(t, want, got)
			assert.Zero(t, s.Count("postern.inbox_conflict"))
		})
	}
}

func TestHangingOrFailingHandlerHoldsOnlyItsKeyOfALocalRoute(t *testing.T) {
	t.Parallel()
	s, f, release := newService(t), &faults{}, make(chan struct{})
	var hung, timedOut atomic.Int32
	f.set("c1", errPoison)
	s.consume(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "a1" {
			hung.Add(1)
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return f.handle(ctx, tx, e)
	})
	s.routes[0].Timeout, s.routes[0].Retry.Backoff = 400*time.Millisecond, []time.Duration{10 * time.Millisecond}
	s.routes[0].Transport = watched{s.routes[0].Transport, func(batch []*core.Message, outcomes []error) {
		if batch[0].ID == "a1" && outcomes[0] != nil {
			timedOut.Add(1)
		}
	}}
	s.put("a1", "a2", "b1", "c1", "c2")
	s.relay()
	s.WaitStatus("c2", "HELD")
	testenv.Eventually(t, "the relay to send a1 again and again", func() bool { return timedOut.Load() >= 3 })
	s.put("b2")
	s.outbox.WaitStatus("b2", "PUBLISHED")
	assert.Equal(t, []string{"b1", "b2"}, s.Effects())
	assert.NotContains(t, []string{s.outbox.Status("a1"), s.outbox.Status("a2")}, "PUBLISHED")

	close(release)
	s.WaitStatus("c1", "FAILED")
	s.WaitStatus("a2", "PROCESSED")
	f.mend("c1")
	s.Operate("retry", "c1")
	s.waitHandled()
	assert.Equal(t, []string{"b1", "b2", "a1", "a2", "c1", "c2"}, s.Effects())
	assert.EqualValues(t, 1, hung.Load())
	assert.Zero(t, s.Count(`postern.inbox_event WHERE duplicate_count > 1`))
}

// watched is a transport whose outcomes a test sees.
type watched struct {
	core.Transport
	see func([]*core.Message, []error)
}

func (w watched) Traits() core.Traits { return core.TraitsOf(w.Transport) }

func (w watched) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := w.Transport.Publish(ctx, batch)
	w.see(batch, outcomes)
	return outcomes
}

func TestSlowConsumersInstancesShareALocalRoute(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.consume(inbox.Config{Workers: 1}, func(context.Context, pgx.Tx, core.Event) error {
		time.Sleep(100 * time.Millisecond)
		return nil
	})
	s.consume(inbox.Config{}, apply)
	s.WaitCount(2, "postern.inbox_instance")
	s.outbox.Enqueue(s.routes, slices.Repeat([]core.Event{{Type: "Paid"}}, 60)...)
	s.relay()
	s.waitHandled()
	assert.NotEmpty(t, s.Effects())
}

func TestStoringPassesOverAMessageThatAFormerHolderStillHandles(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.consume(inbox.Config{}, apply)()
	handling, err := s.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer handling.Rollback(t.Context())
	_, err = handling.Exec(t.Context(), `INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, payload_hash)
		VALUES ('test', 'test', 'a1', 'Paid', 'PROCESSED', sha256('a1'))`)
	require.NoError(t, err)
	s.put("a1", "a2", "b1", "c1")
	s.routes[0].Retry.Backoff = []time.Duration{10 * time.Millisecond}
	outboxtest.StartRelay(t, s.as(migrations.Relay), core.RelayConfig{Routes: s.routes})
	s.WaitCount(2, `postern.outbox_event WHERE status = 'PUBLISHED'`)
	assert.Equal(t, []string{"b1", "c1"}, s.Strings(`SELECT event_id FROM postern.inbox_event ORDER BY 1`))
	require.NoError(t, handling.Rollback(t.Context()))
	s.waitPublished()
	assert.Equal(t, []string{"a1", "a2"}, s.Strings(`SELECT event_id FROM postern.inbox_parked WHERE partition_key = 'a' ORDER BY line`))
}

func TestLocalRouteSaysWhyNothingIsHandled(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	routes := []core.Route{{Name: "local", Transport: inbox.Local("odrers"), Retry: core.RetryPolicy{MaxAttempts: 1}}}
	r.Put("local", "a1")
	// An earlier release has not said how it names and judges messages.
	r.Inbox.Exec(`INSERT INTO postern.inbox_consumer VALUES ('odrers', now())`)
	_, stop := outboxtest.StartRelay(t, r.URL, core.RelayConfig{Routes: routes})
	problem, _ := r.WaitProblem(ops.StateOutage, ops.Target{Route: "local"})
	assert.Contains(t, problem.Cause, `"odrers": no consumer of that name has run`)
	stop()

	r.Inbox.Exec(`INSERT INTO postern.inbox_consumer (consumer, seen_at, reading) VALUES ('orders', now() - interval '1 hour', '{}')`)
	routes[0].Transport = inbox.Local("orders")
	outboxtest.StartRelay(t, r.URL, core.RelayConfig{Routes: routes})
	r.Inbox.WaitStatus("a1", "HELD")
	problem, _ = r.WaitProblem(ops.StateStopped, ops.Target{Consumer: "orders"})
	assert.EqualValues(t, 1, problem.Count)

	_, err := core.NewRelay(r.URL, core.RelayConfig{Routes: []core.Route{{Name: "local", Transport: inbox.Local("")}}})
	require.ErrorContains(t, err, "Routes[0]: Transport: inbox.Local: the consumer's name is empty")
	require.ErrorContains(t, inbox.Local("orders").Publish(t.Context(), []*core.Message{{}})[0], "works only in a relay")
}

func TestLocalRouteFollowsAPauseAndARename(t *testing.T) {
	t.Parallel()
	s := newService(t)
	resume := pause(s.DB)
	stop := s.consume(inbox.Config{}, apply)
	s.relay()
	s.put("a1")
	s.waitPublished()
	assert.Empty(t, s.Effects())
	stop()
	resume()
	_, err := opstest.Client(t, s.URL, ops.Config{}).RenameConsumer(t.Context(), "test", "new", ops.Audit{Actor: "ann", Reason: "test"}, opstest.Yes)
	require.NoError(t, err)
	s.put("a2")
	s.waitPublished()
	s.consume(inbox.Config{Name: "new"}, apply)
	s.put("a3")
	s.waitHandled()
	assert.Equal(t, []string{"a1", "a2", "a3"}, s.Effects())
}

func TestStoredMessagesAreJudgedAsTheConsumerWould(t *testing.T) {
	t.Parallel()
	s := newService(t)
	cfg := inbox.Config{HoldEarly: true}
	c, stop := s.Start(cfg, apply)
	handle(t, c, message("d1", "d", "source", "test"))
	handle(t, c, message("c1", "c", "source", "test", "type", "Other"))
	stop()
	s.Exec(`INSERT INTO postern.inbox_cutoff (consumer, deleted_until) VALUES ('test', now() - interval '1 day')`)
	events := labelled("d1", "c1", "f1", "o1", "v2", "v1")
	events[3].OccurredAt = time.Now().Add(-time.Hour * 48)
	events[4].AggregateID, events[4].AggregateVersion = "v", 2
	events[5].AggregateID, events[5].AggregateVersion = "v", 1
	s.outbox.Enqueue(s.routes, events...)
	s.Exec(`UPDATE postern.outbox SET created_at = then_, occurred_at = then_, available_at = then_
		FROM (SELECT now() - interval '2 days') t (then_) WHERE id = 'f1'`)
	outboxtest.StartRelay(t, s.as(migrations.Relay), core.RelayConfig{Routes: s.routes})
	s.waitPublished()
	s.consume(cfg, apply)
	s.WaitStatus("v2", "PROCESSED")
	s.WaitStatus("o1", "PROCESSED")
	assert.Equal(t, []string{"d1", "c1", "v1", "v2"}, slices.DeleteFunc(s.Effects(), func(label string) bool { return label == "o1" }))
	assert.Equal(t, []string{"c1 c1"}, s.Strings(`SELECT event_id || ' ' || encode(payload, 'escape') FROM postern.inbox_conflict`))
	assert.Equal(t, []string{"f1 DEAD forgotten"}, s.Strings(`SELECT concat_ws(' ', event_id, status, last_error_code) FROM postern.inbox_parked`))
}

func TestOwnDecodeNamesStoredMessages(t *testing.T) {
	t.Parallel()
	s, f := newService(t), &faults{}
	// The label "a.x1.2" has the outbox key a, the id x1 and the key x.
	cfg := inbox.Config{Decode: func(m inbox.Message) (core.Event, error) {
		e, err := inbox.Decode(m)
		if e.ID = strings.Split(e.ID, ".")[1]; e.ID != "" {
			e.Key, e.Payload = e.ID[:1], []byte(e.ID)
		}
		return e, err
	}}
	s.consume(cfg, apply)()
	s.put("a.a1", "a.a1.again", "a.x1", "a.", "a.a2", "a.x2", "b.b1", "b.b2")
	s.relay()
	s.waitPublished()
	f.set("b1", core.Permanent(errPoison))
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, s.as(migrations.Consumer), 4)), cfg, f.handle)
	s.put("a.x3", "a.a3")
	s.WaitCount(6, "effect")
	s.WaitStatus("b1", "DEAD")
	s.WaitCount(1, `postern.inbox_parked WHERE last_error_code = 'no_id'`)
	f.mend("b1")
	s.Operate("retry", "b1")
	s.WaitStatus("b2", "PROCESSED")
	assert.Equal(t, []string{"a1", "a2", "a3", "b1", "b2", "x1", "x2", "x3"}, s.Strings(`SELECT label FROM effect ORDER BY left(label, 1), n`))
	assert.Equal(t, []string{"a1"}, s.Strings(`SELECT event_id FROM postern.inbox_event WHERE duplicate_count > 0`))
	assert.Equal(t, 9, s.Count("postern.inbox_event"))
	assert.Zero(t, s.Count("postern.inbox_tombstone"))
}

func TestStoredTextIsInTheConsumersEncoding(t *testing.T) {
	t.Parallel()
	s := serviceAt(t, testenv.EncodedDatabase(t, "LATIN1"))
	c, stop := s.Start(inbox.Config{}, apply)
	handle(t, c, message("aé", "a", "source", "test"))
	stop()
	s.put("aé", "aü")
	s.relay()
	s.waitPublished()
	s.consume(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		return apply(ctx, tx, core.Event{Payload: []byte(e.ID)})
	})
	s.waitHandled()
	assert.Equal(t, []string{"aé", "aü"}, s.Effects())
}

func ownIDs(m inbox.Message) (core.Event, error) {
	e, err := inbox.Decode(m)
	e.ID = "own-" + e.ID
	return e, err
}

func TestRepeatDoesNotCostAProvisionalMessageItsPlace(t *testing.T) {
	t.Parallel()
	s, f, cfg := newService(t), &faults{}, inbox.Config{Decode: ownIDs}
	s.consume(cfg, apply)()
	s.put("a0", "a1", "a2")
	s.relay()
	s.waitPublished()
	f.set("own-a0", core.Permanent(errPoison))
	c, _ := s.Start(cfg, f.handle)
	s.WaitStatus("own-a0", "DEAD")
	// So it comes from a replay, a new holder of the route, or Kafka.
	require.Equal(t, inbox.Held, handle(t, c, message("a1", "a", "source", "test", "type", "Paid")))
	f.mend("own-a0")
	s.Operate("retry", "own-a0")
	s.waitHandled()
	assert.Equal(t, []string{"a0", "a1", "a2"}, s.Effects())
}

func TestEarlyVersionDoesNotHideAProvisionalOne(t *testing.T) {
	t.Parallel()
	s := newService(t)
	cfg := inbox.Config{HoldEarly: true, Decode: func(m inbox.Message) (core.Event, error) {
		e, err := inbox.Decode(m)
		e.AggregateID, e.AggregateVersion = e.Key, int64(e.ID[1]-'0')
		return e, err
	}}
	s.consume(cfg, apply)()
	s.put("a3", "a2", "a4", "a1", "a5")
	s.relay()
	s.waitPublished()
	s.consume(cfg, apply)
	s.waitHandled()
	assert.Equal(t, []string{"a1", "a2", "a3", "a4", "a5"}, s.Effects())
}

func TestLocalRouteOffersNoMoreThanAConsumerBuffers(t *testing.T) {
	t.Parallel()
	const keys, depth = 300, 16
	s, release := newService(t), make(chan struct{})
	s.consume(inbox.Config{BatchSize: 100}, func(ctx context.Context, _ pgx.Tx, _ core.Event) error {
		select {
		case <-release:
		case <-ctx.Done():
		}
		return nil
	})
	events := make([]core.Event, keys*depth)
	for i := range events {
		events[i] = core.Event{Type: "Paid", Key: strconv.Itoa(i / depth)}
	}
	s.outbox.Enqueue(s.routes, events...)
	var called sync.Map
	var offered, calledKeys atomic.Int64
	s.outbox.StartRelay(core.RelayConfig{Routes: s.routes, Hooks: core.RelayHooks{
		Publish: func(_ string, next core.TransportFunc) core.TransportFunc {
			return func(ctx context.Context, batch []*core.Message) []error {
				if _, again := called.LoadOrStore(batch[0].Key, true); !again {
					offered.Add(int64(len(batch)))
					calledKeys.Add(1)
				}
				return next(ctx, batch)
			}
		},
	}})
	testenv.Eventually(t, "a call for each key", func() bool { return calledKeys.Load() == keys })
	assert.LessOrEqual(t, offered.Load(), int64(4096), "the rest would wait until they were stored")
	close(release)
	s.waitHandled()
	assert.Equal(t, len(events), s.Count(`postern.inbox_event WHERE status = 'PROCESSED'`))
}
