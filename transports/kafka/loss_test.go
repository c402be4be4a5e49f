package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// service is a consumer of one topic, with a database of its own.
type service struct {
	t     *testing.T
	topic *kafkatest.Topic
	// topics are what it subscribes to: by default, that one.
	topics []string
	url    string
	pool   *pgxpool.Pool
}

func newService(t *testing.T, partitions int32) *service {
	t.Parallel()
	o := outboxtest.New(t)
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), partitions)
	return &service{t, topic, []string{topic.Name}, o.URL, o.Pool}
}

func (s *service) start(options ...kgo.Opt) (stop func()) {
	consumer, err := inbox.New(inbox.Pgx(s.pool), inbox.Config{Name: "service", Logger: testenv.Logger(s.t)},
		func(context.Context, pgx.Tx, core.Event) error { return nil })
	require.NoError(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	source := newSourceOf(s.t, s.topic, s.topics, options...)
	running.Go(func() { assert.NoError(s.t, consumer.Run(ctx, source)) })
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return stop
}

func (s *service) handled() []string {
	return testenv.Value[[]string](s.t, s.url, "SELECT ARRAY(SELECT event_id FROM postern.inbox_event)")
}

// runUntil runs the consumer until it has handled the events with these ids, and no others.
func (s *service) runUntil(want []string, options ...kgo.Opt) {
	defer s.start(options...)()
	var got []string
	testenv.Eventually(s.t, "the effects", func() bool {
		got = s.handled()
		return len(got) >= len(want)
	})
	require.ElementsMatch(s.t, want, got)
}

// join runs the consumer until every partition has a commit.
func (s *service) join(partitions int, options ...kgo.Opt) {
	defer s.start(options...)()
	testenv.Eventually(s.t, "the starting offsets", func() bool {
		offsets, err := s.topic.Admin.FetchOffsets(s.t.Context(), s.topic.Name)
		return err == nil && len(offsets[s.topic.Name]) == partitions
	})
}

// expireGroup does what Kafka does to a group that has been empty for a week.
func (s *service) expireGroup() {
	testenv.Eventually(s.t, "the group to go", func() bool {
		deleted, err := s.topic.Admin.DeleteGroup(s.t.Context(), s.topic.Name)
		return err == nil && deleted.Err == nil
	})
}

// moveGroup commits an offset for the first partition, as an operator can.
func (s *service) moveGroup(offset int64, epoch int32) {
	offsets := kadm.Offsets{s.topic.Name: {0: {Topic: s.topic.Name, At: offset, LeaderEpoch: epoch}}}
	testenv.Eventually(s.t, "the group to be empty", func() bool { return s.topic.Admin.CommitAllOffsets(s.t.Context(), s.topic.Name, offsets) == nil })
}

func (s *service) losses() []string {
	return testenv.Value[[]string](s.t, s.url,
		"SELECT ARRAY(SELECT format('%s %s:%s..%s', cause, broker_partition, first_offset, last_offset) FROM postern.inbox_loss ORDER BY id)")
}

func numbered(from, to int) (ids []string) {
	for n := from; n < to; n++ {
		ids = append(ids, fmt.Sprint("a", n))
	}
	return ids
}

var atEnd = kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())

func TestExpiredRecordsAreReported(t *testing.T) {
	t.Parallel()
	for name, groupExpires := range map[string]bool{"the offsets remain": false, "the offsets have expired too": true} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, 1)
			fill(t, s.topic, numbered(0, 100)...)
			s.runUntil(numbered(0, 100))
			fill(t, s.topic, numbered(100, 300)...)
			records := s.topic.Records()
			s.topic.Expire(0, 200)
			if groupExpires {
				s.expireGroup()
			}

			s.runUntil(slices.Concat(numbered(0, 100), numbered(200, 300)))
			require.Equal(t, []string{"expired 0:100..199"}, s.losses())
			assert.WithinDuration(t, records[99].Timestamp, testenv.Value[time.Time](t, s.url, "SELECT sent_since FROM postern.inbox_loss"), 0)
			assert.WithinDuration(t, records[200].Timestamp, testenv.Value[time.Time](t, s.url, "SELECT sent_until FROM postern.inbox_loss"), 0)
		})
	}
}

func TestSourceDoesNotPassALossBeforeItIsStored(t *testing.T) {
	s := newService(t, 1)
	s.join(1)
	fill(t, s.topic, numbered(0, 5)...)
	s.topic.Expire(0, 5)
	// A sequence counts the tries, since it outlasts their rollback.
	testenv.Exec(t, s.url, `CREATE SEQUENCE tries;
		ALTER TABLE postern.inbox_loss ADD CONSTRAINT broken CHECK (nextval('public.tries') < 0)`)
	stop := s.start()
	testenv.Eventually(t, "a second try", func() bool { return testenv.Value[int](t, s.url, "SELECT last_value FROM tries") > 1 })
	stop()
	require.Zero(t, committed(t, s.topic))

	testenv.Exec(t, s.url, "ALTER TABLE postern.inbox_loss DROP CONSTRAINT broken")
	s.start()
	testenv.Eventually(t, "a commit past the loss", func() bool { return committed(t, s.topic) == 5 })
	assert.Equal(t, []string{"expired 0:0..4"}, s.losses())
}

func TestRecordsThatExpireUnderARunningSourceAreReported(t *testing.T) {
	s := newService(t, 1)
	fill(t, s.topic, "a0")
	client := make(chan *kgo.Client, 1)
	s.start(kgo.OnPartitionsAssigned(func(_ context.Context, c *kgo.Client, _ map[string][]int32) { client <- c }))
	testenv.Eventually(t, "a commit", func() bool { return committed(t, s.topic) == 1 })
	c := <-client
	c.PauseFetchTopics(s.topic.Name)
	fill(t, s.topic, numbered(1, 5)...)
	s.topic.Expire(0, 3)
	c.ResumeFetchTopics(s.topic.Name)

	testenv.Eventually(t, "the last commit", func() bool { return committed(t, s.topic) == 5 })
	assert.Equal(t, []string{"expired 0:1..2"}, s.losses())
}

func TestExpiryOfWhatWasReadOrNeverWantedIsNoLoss(t *testing.T) {
	s := newService(t, 1)
	fill(t, s.topic, numbered(0, 3)...)
	s.topic.Expire(0, 3)
	client, err := kgo.NewClient(kgo.SeedBrokers(s.topic.Brokers...), kgo.DefaultProduceTopic(s.topic.Name), kgo.TransactionalID(s.topic.Name))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.BeginTransaction())
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Headers: []kgo.RecordHeader{{Key: "id", Value: []byte("a3")}}}).FirstErr())
	require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
	stop := s.start()
	testenv.Eventually(t, "a commit past the transaction's marker", func() bool { return committed(t, s.topic) == 5 })
	stop()

	s.topic.Expire(0, 5)
	fill(t, s.topic, "a5")
	s.runUntil([]string{"a3", "a5"})
	assert.Empty(t, s.losses())
}

func TestRewindingIntoExpiredRecordsLosesOnlyTheUnread(t *testing.T) {
	s := newService(t, 1)
	fill(t, s.topic, numbered(0, 5)...)
	s.runUntil(numbered(0, 5))
	s.moveGroup(0, -1)
	s.topic.Expire(0, 5)
	fill(t, s.topic, "a5")
	s.runUntil(numbered(0, 6))
	require.Empty(t, s.losses())

	s.moveGroup(0, -1)
	fill(t, s.topic, numbered(6, 9)...)
	s.topic.Expire(0, 8)
	s.runUntil(append(numbered(0, 6), "a8"))
	assert.Equal(t, []string{"expired 0:6..7"}, s.losses())
}

func TestTruncatedLogIsReportedOnceAndSkipsNothing(t *testing.T) {
	t.Parallel()
	// With an epoch, the broker can say where the logs diverge.
	for _, epoch := range []int32{-1, 0} {
		t.Run(fmt.Sprint("epoch ", epoch), func(t *testing.T) {
			s := newService(t, 1)
			s.join(1, atEnd)
			fill(t, s.topic, numbered(0, 3)...)
			s.runUntil(numbered(0, 3), atEnd)
			// The log once went further, and the consumer with it.
			s.moveGroup(6, epoch)
			testenv.Exec(t, s.url, "UPDATE postern.inbox_bookmark SET next_offset = 6 WHERE next_offset = 3")

			stop := s.start(atEnd)
			testenv.Eventually(t, "a commit within the log", func() bool { return committed(t, s.topic) == 3 })
			stop()
			require.Equal(t, []string{"truncated 0:3..-1"}, s.losses())

			s.expireGroup()
			fill(t, s.topic, numbered(3, 8)...)
			s.runUntil(numbered(0, 8), atEnd)
			assert.Len(t, s.losses(), 1)
		})
	}
}

func TestTopicMadeAgainIsReportedOnceAndReadFromItsStart(t *testing.T) {
	s := newService(t, 3)
	s.join(3, atEnd)
	fill(t, s.topic, "unread")
	s.topic.Recreate(2)
	fill(t, s.topic, "a", "b", "c")
	s.runUntil([]string{"a", "b", "c"}, atEnd)
	require.Equal(t, []string{"recreated -1:-1..-1"}, s.losses())

	testenv.Exec(t, s.url, "DELETE FROM postern.inbox_loss")
	s.expireGroup()
	s.join(2, atEnd)
	assert.Empty(t, s.losses())
}

func TestStartingOffsetsAreCommitted(t *testing.T) {
	t.Parallel()
	keys := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	for name, meanwhile := range map[string]func(*service){
		"idle":                     func(*service) {},
		"partitions are added":     func(s *service) { s.topic.Grow(6) },
		"the offsets have expired": (*service).expireGroup,
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, 2)
			fill(t, s.topic, "a0", "b0", "c0", "d0")
			s.join(2, atEnd)
			meanwhile(s)
			fill(t, s.topic, keys...)
			s.runUntil(keys, atEnd)
			assert.Empty(t, s.losses())
		})
	}
}

func TestTopicMadeWhileTheSourceIsDownIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]bool{"by name": false, "by pattern": true} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, 1)
			later := *s.topic
			later.Name += "-later"
			s.topics = []string{s.topic.Name, later.Name}
			options := []kgo.Opt{atEnd}
			if pattern {
				s.topics, options = []string{"^" + s.topic.Name}, append(options, kgo.ConsumeRegex())
			}
			fill(t, s.topic, "history")
			s.join(1, options...)
			_, err := later.Admin.CreateTopic(t.Context(), 1, 1, nil, later.Name)
			require.NoError(t, err)
			require.Zero(t, later.Len())
			fill(t, &later, "a0")

			s.start(options...)
			testenv.Eventually(t, "a place in the new topic", func() bool {
				offsets, err := later.Admin.FetchOffsets(t.Context(), s.topic.Name)
				return err == nil && offsets[later.Name][0].At == 1
			})
			assert.Equal(t, []string{"a0"}, s.handled())
		})
	}
}

func TestRecordDatedAheadDoesNotMoveTheEnd(t *testing.T) {
	s := newService(t, 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(s.topic.Brokers...), kgo.DefaultProduceTopic(s.topic.Name))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Timestamp: time.Now().Add(30 * time.Minute)}).FirstErr())
	fill(t, s.topic, numbered(1, 4)...)
	s.join(1, atEnd)
	fill(t, s.topic, "a4")
	s.runUntil([]string{"a4"}, atEnd)
}

func TestEveryKindOfStartingOffsetIsCommitted(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start kgo.Offset
		want  int
	}{
		"end":          {kgo.NewOffset().AtEnd(), 10},
		"before end":   {kgo.NewOffset().AtEnd().Relative(-3), 7},
		"start":        {kgo.NewOffset().AtStart(), 2},
		"after start":  {kgo.NewOffset().AtStart().Relative(3), 5},
		"exact":        {kgo.NewOffset().At(4), 4},
		"beyond end":   {kgo.NewOffset().At(40), 10},
		"a past time":  {kgo.NewOffset().AfterMilli(1), 2},
		"a later time": {kgo.NewOffset().AfterMilli(time.Now().Add(time.Hour).UnixMilli()), 10},
		"lookback":     {kgo.LookbackOffset(time.Hour), 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
			fill(t, topic, numbered(0, 10)...)
			topic.Expire(0, 2)
			read(t, newSource(t, topic, kgo.ConsumeStartOffset(test.start)), nil)
			testenv.Eventually(t, "a commit", func() bool { return committed(t, topic) > 0 })
			assert.Equal(t, test.want, committed(t, topic))
		})
	}
}
