package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/rabbitmq"
)

// stuck is a consumer that finishes nothing, with one key's messages in a queue
// that has a delivery limit.
type stuck struct {
	*place
	ids               []string
	databaseURL       string
	database, network *proxy.Proxy
	pool              *pgxpool.Pool
	consumer          *inbox.Consumer
	source            *rabbitmq.Source
}

func newStuck(t *testing.T, url string, args amqp.Table) *stuck {
	s := &stuck{place: newPlace(t, url).withQueue(args), databaseURL: outboxtest.New(t).URL}
	s.putMore()

	var databaseURL string
	s.database, databaseURL = proxy.ForURL(t, s.databaseURL)
	pool, err := pgxpool.New(t.Context(), databaseURL)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	s.pool = pool
	s.consumer, err = inbox.New(inbox.Pgx(pool), inbox.Config{Name: "ledger", Logger: testenv.Logger(t)}, unavailable)
	require.NoError(t, err)
	s.network, url = proxy.ForURL(t, url)
	s.source = newSource(t, rabbitmq.SourceConfig{URL: url, Queue: s.name})
	return s
}

func unavailable(context.Context, pgx.Tx, core.Event) error {
	return core.Unavailable(errors.New("the dependency is down"))
}

func (s *stuck) putMore() {
	messages := make([]amqp.Publishing, 300)
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: fmt.Sprint(len(s.ids)), Headers: amqp.Table{"cloudEvents_partitionkey": "key"}}
		s.ids = append(s.ids, messages[i].MessageId)
	}
	s.put(messages...)
}

func (s *stuck) start() (stop func()) {
	return testenv.Background(s.t, func(ctx context.Context) error { return s.consumer.Run(ctx, s.source) })
}

func (s *stuck) waitConsumers(n int) {
	testenv.Eventually(s.t, fmt.Sprint(n, " consumers"), func() bool { return s.state().Consumers == n })
}

func (s *stuck) state() amqp.Queue {
	q, err := s.channel().QueueDeclarePassive(s.name, true, false, false, false, nil)
	require.NoError(s.t, err)
	return q
}

func (s *stuck) stored() bool {
	return testenv.Value[int](s.t, s.databaseURL, "SELECT count(*) FROM postern.inbox_parked") == len(s.ids)
}

func TestRequeuesDoNotUseUpTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	const rounds = 23
	server := testenv.StartRabbitMQ(t)
	// Channels otherwise look for timed-out deliveries once a minute.
	server.Ctl("eval", "application:set_env(rabbit, channel_tick_interval, 500).")
	server.Ctl("set_policy", "limit", ".*", `{"delivery-limit": 20}`, "--apply-to", "queues")
	// The lower of the argument and the policy counts.
	high := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(1 << 30)}
	low := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(2)}

	for name, test := range map[string]struct {
		args    amqp.Table
		disturb func(*stuck)
	}{
		"restarts": {high, func(s *stuck) {
			for range rounds {
				stop := s.start()
				s.waitConsumers(1)
				stop()
				s.waitConsumers(0)
			}
		}},
		"restarts while the database is down": {high, func(s *stuck) {
			s.database.Cut()
			for range rounds {
				ctx, cancel := context.WithTimeout(s.t.Context(), 150*time.Millisecond)
				require.NoError(s.t, s.consumer.Run(ctx, s.source))
				cancel()
			}
		}},
		"every instance loses its database": {
			amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(2), "x-single-active-consumer": true}, func(s *stuck) {
				const instances = 4
				// The queue's own count leaves out those that stand by.
				subscribed := func(n int) {
					testenv.Eventually(s.t, fmt.Sprint(n, " subscriptions"), func() bool {
						return strings.Count(server.Ctl("list_consumers", "queue_name"), s.name) == n
					})
				}
				for range instances {
					c, err := inbox.New(inbox.Pgx(s.pool), inbox.Config{Name: "ledger", Logger: testenv.Logger(s.t)}, unavailable)
					require.NoError(s.t, err)
					defer testenv.Background(s.t, func(ctx context.Context) error { return c.Run(ctx, s.source) })()
				}
				subscribed(instances)
				s.database.Cut()
				s.putMore()
				subscribed(0)
			},
		},
		"lost connections": {low, func(s *stuck) {
			defer s.start()()
			for cuts := range 4 {
				testenv.Eventually(s.t, "the deliveries", func() bool { q := s.state(); return q.Consumers == 1 && q.Messages == 0 })
				// A limit this low leaves no delivery to stopAborting for one that is cut off on its way.
				if cuts >= 2 {
					testenv.Eventually(s.t, "the messages to be stored", s.stored)
				}
				s.network.Cut()
				s.waitConsumers(0)
				s.network.Restore()
			}
		}},
		"consumer timeouts": {amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(2), "x-consumer-timeout": int32(1000)}, func(s *stuck) {
			defer s.start()()
			testenv.Eventually(s.t, "the messages to be stored", s.stored)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStuck(t, server.URL, test.args)
			test.disturb(s)
			s.put(amqp.Publishing{MessageId: "last", Headers: amqp.Table{"cloudEvents_partitionkey": "key"}})
			l := ledgerAt(t, outboxtest.At(t, s.databaseURL), rabbitmq.SourceConfig{URL: s.url, Queue: s.name})
			testenv.Eventually(t, "the last effect", func() bool { ids := l.wait(1); return ids[len(ids)-1] == "last" })
			assert.Equal(t, append(s.ids, "last"), l.wait(1))
		})
	}
}

func TestUnreadableMessageTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(3)})
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"in": deep}
	}
	p.put(amqp.Publishing{MessageId: "unreadable", Headers: deep})
	p.putIDs("1", "2", "3")
	assert.ElementsMatch(t, []string{"1", "2", "3"}, newLedger(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name}).wait(3))
}

func TestStreamIsRefused(t *testing.T) {
	t.Parallel()
	args := amqp.Table{"x-queue-type": "stream"}
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(args)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	err := newSource(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name}).Consume(ctx, nil)
	assert.ErrorContains(t, err, "is a stream")

	_, err = rabbitmq.NewSource(rabbitmq.SourceConfig{URL: p.url, Queue: p.name, Topology: p.topology(rabbitmq.Queue{Args: args})})
	assert.ErrorContains(t, err, "is a stream")
}
