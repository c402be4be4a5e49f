package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/kafka"
)

// runbook is a section of docs/runbooks.md, all of whose commands a test must run.
type runbook struct {
	t    *testing.T
	text string
	// ran tells, for each command, whether it has been run.
	ran map[string]bool
	// database, orders and eventID are what the commands work on.
	database, orders, eventID string
}

func openRunbook(t *testing.T, heading, database string) *runbook {
	page, err := os.ReadFile("../../docs/runbooks.md")
	require.NoError(t, err)
	_, text, found := strings.Cut(string(page), "# "+heading+"\n")
	require.True(t, found)
	text, _, _ = strings.Cut(text, "\n##")
	r := &runbook{t: t, text: text, ran: map[string]bool{}, database: database}
	for _, match := range regexp.MustCompile(`(?m)^ *postern (.*)$`).FindAllStringSubmatch(text, -1) {
		r.ran[match[1]] = false
	}
	t.Cleanup(func() {
		for command, ran := range r.ran {
			assert.True(t, ran || t.Failed(), "the runbook's %q was not tried", command)
		}
	})
	return r
}

// run runs the first command, in sorted order, that starts with a prefix. It
// answers yes if asked, and returns the output.
func (r *runbook) run(prefix string) string {
	r.t.Helper()
	commands := slices.Sorted(maps.Keys(r.ran))
	i := slices.IndexFunc(commands, func(command string) bool { return strings.HasPrefix(command, prefix) })
	require.GreaterOrEqual(r.t, i, 0, "the runbook has no %q", prefix)
	r.ran[commands[i]] = true
	words := csv.NewReader(strings.NewReader(strings.NewReplacer("EVENT_ID", r.eventID, "'", "").Replace(commands[i])))
	words.Comma = ' '
	args, err := words.Read()
	require.NoError(r.t, err)
	var output daemon
	a := &app{stdin: strings.NewReader("y\n"), stdout: &output, stderr: &output, getenv: func(name string) string {
		return map[string]string{"POSTERN_DATABASE_URL": r.database, "ORDERS_DATABASE_URL": r.orders}[name]
	}}
	require.Zero(r.t, a.run(r.t.Context(), args), output.text())
	return output.text()
}

// until repeats a command until its output matches.
func (r *runbook) until(prefix, pattern string) {
	r.t.Helper()
	testenv.Eventually(r.t, prefix+" to show "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(r.run(prefix)) })
}

// quoteService enqueues on the route "quotes", for a topic on the real Kafka.
type quoteService struct {
	*outboxtest.Outbox
	t     *testing.T
	topic *kafkatest.Topic
}

func newQuoteService(t *testing.T, database string, topicSettings ...string) quoteService {
	return quoteService{outboxtest.At(t, database), t, kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, topicSettings...)}
}

// accept enqueues events on one aggregate. Each has its id for a payload.
func (s quoteService) accept(ids ...string) {
	for _, id := range ids {
		s.Enqueue([]core.Route{{Name: "quotes", Topic: s.topic.Name}}, core.Event{ID: id, Type: "QuoteAccepted", AggregateID: "q-17", Payload: []byte(id)})
	}
}

func (s quoteService) relay(database string) *daemon {
	return startDaemon(s.t, database, "relay", "--route", "quotes=kafka://"+strings.Join(testenv.KafkaBrokers(s.t), ","))
}

func (s quoteService) consume(db *inboxtest.DB, handler inbox.Handler[pgx.Tx]) (stop func()) {
	source, err := kafka.NewSource(kafka.SourceConfig{Brokers: testenv.KafkaBrokers(s.t), Group: s.topic.Name, Topics: []string{s.topic.Name}})
	require.NoError(s.t, err)
	_, stop = db.Start(inbox.Config{Name: "orders"}, handler, source)
	return stop
}

func (s quoteService) delivered() []string { return kafkatest.IDs(s.topic.Records()) }

// lose has the broker take events that no consumer will find.
func (s quoteService) lose(ids ...string) {
	s.accept(ids...)
	stop := s.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "quotes",
		Transport: core.TransportFunc(func(_ context.Context, batch []*core.Message) []error { return make([]error, len(batch)) })}}})
	s.WaitStatus(ids[len(ids)-1], "PUBLISHED")
	stop()
}

func TestRunbookStall(t *testing.T) {
	t.Parallel()
	s := outboxtest.At(t, testenv.Database(t))
	r := openRunbook(t, "Stall", s.URL)
	r.eventID = "e1"
	s.Enqueue([]core.Route{{Name: "quotes"}}, core.Event{ID: "e1", Type: "QuoteAccepted", Payload: []byte("e1")})
	testenv.Exec(t, s.URL, `UPDATE postern.outbox SET created_at = created_at - interval '2 minutes'`)
	assert.Regexp(t, `(?s)quotes +stalled,unserved.*oldest event, e1, has waited 2m`, r.run("status"))
	assert.Contains(t, r.run("discard"), "discard: 1 event")
	assert.NotContains(t, r.run("status"), "stalled")
}

func TestRunbookBrokerOutage(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	r := openRunbook(t, "Broker outage", o.URL)
	link, viaLink := proxy.ForURL(t, testenv.RedisURL(t))
	startDaemon(t, o.URL, "relay", "--route", "quotes="+viaLink, "--max-attempts", "1")
	event := core.Event{Type: "T", Key: "k", Payload: fmt.Appendf(nil, "[%q]", testenv.Name("key"))}
	routes := []core.Route{{Name: "quotes"}}
	o.WaitStatus(o.Enqueue(routes, event)[0], "PUBLISHED")

	link.Cut()
	ids := o.Enqueue(routes, event, event)
	r.until("status", `(?s)quotes +outage +2 .*the destination is unavailable`)
	link.Restore()
	o.WaitStatus(ids[1], "PUBLISHED")
	r.until("status", `quotes +ok +0 `)
	assert.Equal(t, 1, testenv.Value[int](t, o.URL, "SELECT max(attempt_count) FROM postern.outbox_event"))
}

func TestRunbookGrowingBacklog(t *testing.T) {
	t.Parallel()
	s := newQuoteService(t, testenv.Database(t))
	r := openRunbook(t, "Growing backlog", s.URL)
	s.accept("1", "2")
	assert.Regexp(t, `(?s)quotes +unserved +2 .*`+s.topic.Name, r.run("status"))
	testenv.Exec(t, s.URL, `WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('pause', 'dba', 'maintenance') RETURNING id)
		INSERT INTO postern.outbox_pause SELECT 'quotes', id FROM op`)
	s.relay(s.URL)
	r.until("status", `(?s)quotes +paused +2 .*paused it: maintenance`)
	r.run("resume")
	s.WaitStatus("2", "PUBLISHED")
	assert.Equal(t, []string{"1", "2"}, s.delivered())
}

func TestRunbookDeadEvent(t *testing.T) {
	t.Parallel()
	s := newQuoteService(t, testenv.Database(t), "max.message.bytes", "2000")
	r := openRunbook(t, "Dead event", s.URL)
	s.relay(s.URL)
	large := func(id string, size int) {
		var payload []byte
		for len(payload) < size {
			payload = append(payload, testenv.Name("")...) // Compression must not save it.
		}
		s.Enqueue([]core.Route{{Name: "quotes", Topic: s.topic.Name}}, core.Event{ID: id, Type: "T", AggregateID: "q-17", Payload: payload})
		r.eventID = id
	}
	large("large", 10_000)
	s.accept("next")
	s.WaitStatus("next", "HELD")
	assert.Contains(t, r.run("list"), "large")
	assert.Regexp(t, `(?i)too.large`, r.run("show"))
	s.topic.Set("max.message.bytes", "20000")
	testenv.Eventually(t, "a retry to meet the new limit", func() bool {
		if s.Status("large") == "DEAD" {
			r.run("retry")
		}
		return s.Status("next") == "PUBLISHED"
	})

	large("hopeless", 100_000)
	s.accept("last")
	s.WaitStatus("last", "HELD")
	r.run("discard")
	s.WaitStatus("last", "PUBLISHED")
	assert.Equal(t, []string{"large", "next", "last"}, s.delivered())
}

func TestRunbookReplay(t *testing.T) {
	t.Parallel()
	s, orders := newQuoteService(t, testenv.Database(t)), inboxtest.New(t)
	r := openRunbook(t, "Replay", s.URL)
	s.lose("1", "2")
	s.relay(s.URL)
	s.consume(orders, inboxtest.Apply)
	s.accept("3")
	s.WaitStatus("3", "PUBLISHED")
	assert.Contains(t, r.run("replay --route quotes --since 2h --dry-run"), "3 events")
	r.run("replay --route quotes --since 2h --rate")
	orders.WaitCount(1, "postern.inbox_event WHERE duplicate_count > 0")
	assert.Equal(t, []string{"3", "1", "2"}, orders.Effects())

	s.WaitStatus("2", "PUBLISHED")
	r.eventID, r.database = "2", orders.URL
	r.run("inbox forget")
	r.database = s.URL
	r.run("replay --id")
	orders.WaitCount(4, "effect")
	assert.Equal(t, []string{"3", "1", "2", "2"}, orders.Effects())
}

func TestRunbookStuckConsumer(t *testing.T) {
	t.Parallel()
	s, orders := newQuoteService(t, testenv.Database(t)), inboxtest.New(t)
	r := openRunbook(t, "Stuck consumer", orders.URL)
	var mended atomic.Bool
	s.relay(s.URL)
	s.consume(orders, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "poison" && !mended.Load() {
			return errors.New("unknown currency")
		}
		return inboxtest.Apply(ctx, tx, e)
	})
	s.accept("poison", "next")
	orders.WaitStatus("next", "HELD")
	assert.Regexp(t, `(?s)orders +blocked +1 +0 +1 .*unknown currency`, r.run("status"))
	assert.Contains(t, r.run("inbox list"), "poison")
	mended.Store(true)
	r.run("inbox retry")
	orders.WaitStatus("next", "PROCESSED")
	assert.Equal(t, []string{"poison", "next"}, orders.Effects())
}

func TestRunbookMissingDownstreamEffect(t *testing.T) {
	t.Parallel()
	s, orders := newQuoteService(t, testenv.Database(t)), inboxtest.New(t)
	r := openRunbook(t, "Missing downstream effect", s.URL)
	r.orders, r.eventID = orders.URL, "lost"
	s.lose("lost")
	s.relay(s.URL)
	s.consume(orders, inboxtest.Apply)
	timeline := r.run("trace")
	assert.Contains(t, timeline, "published")
	assert.NotContains(t, timeline, "received")
	r.run("replay")
	r.until("trace", `orders +consumer orders +- +lost .*processed`)
	assert.Equal(t, []string{"lost"}, orders.Effects())
	assert.Contains(t, r.run("reconcile"), "0 findings")
}

func TestRunbookFailover(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	s := newQuoteService(t, primary.URL)
	standby := primary.StartStandby()
	both := testenv.WithAddr(t, primary.URL, testenv.Addr(t, primary.URL)+","+testenv.Addr(t, standby.URL))
	r := openRunbook(t, "Failover", both)
	s.relay(both)
	s.accept("replicated")
	s.WaitStatus("replicated", "PUBLISHED")
	standby.CatchUp(primary)
	standby.Stop()
	s.accept("lost")
	s.WaitStatus("lost", "PUBLISHED")
	primary.Kill()
	standby.Start()
	standby.Promote()

	s.Outbox = outboxtest.At(t, standby.URL)
	s.accept("after")
	s.WaitStatus("after", "PUBLISHED")
	r.until("status", `quotes +ok +0 `)
	assert.Equal(t, []string{"replicated", "lost", "after"}, slices.Compact(s.delivered()))
}

// backUp copies a database to which nothing is connected, and returns the copy's URL.
func backUp(t *testing.T, database string) string {
	server, name := testenv.PostgresURL(t), testenv.Name("backup")
	u, err := url.Parse(database)
	require.NoError(t, err)
	testenv.Exec(t, server, "CREATE DATABASE "+name+" TEMPLATE "+u.Path[1:])
	t.Cleanup(func() { testenv.Exec(t, server, "DROP DATABASE "+name+" WITH (FORCE)") })
	u.Path = name
	return u.String()
}

func TestRunbookRestoringAProducer(t *testing.T) {
	t.Parallel()
	s := newQuoteService(t, testenv.Database(t))
	r := openRunbook(t, "Restoring a producer's database", "")
	s.accept("1")
	s.Pool.Reset()
	backup := backUp(t, s.URL)
	relay := s.relay(s.URL)
	s.WaitStatus("1", "PUBLISHED")
	relay.stop()

	s.Outbox = outboxtest.At(t, backup)
	testenv.Exec(t, backup, "ALTER SEQUENCE postern.outbox_position RESTART")
	s.relay(backup).await(`(setval)`)
	testenv.Exec(t, backup, regexp.MustCompile("(?s)```sql(.*?)```").FindStringSubmatch(r.text)[1])
	s.accept("2")
	s.WaitStatus("2", "PUBLISHED")
	assert.Equal(t, []string{"1", "1", "2"}, s.delivered())
}

func TestRunbookRestoringAConsumer(t *testing.T) {
	t.Parallel()
	s, orders := newQuoteService(t, testenv.Database(t)), inboxtest.New(t)
	r := openRunbook(t, "Restoring a consumer's database", s.URL)
	s.relay(s.URL)
	handle := func(id string) {
		stop := s.consume(orders, inboxtest.Apply)
		s.accept(id)
		orders.WaitStatus(id, "PROCESSED")
		s.WaitStatus(id, "PUBLISHED")
		stop()
		orders.Pool.Reset()
	}
	handle("1")
	backup := backUp(t, orders.URL)
	handle("2")

	restored := new(*orders)
	restored.URL, restored.Pool = backup, inboxtest.Pool(t, backup, 4)
	assert.Equal(t, []string{"1"}, restored.Effects())
	s.consume(restored, inboxtest.Apply)
	r.run("replay")
	restored.WaitStatus("2", "PROCESSED")
	assert.Equal(t, []string{"1", "2"}, restored.Effects())
}
