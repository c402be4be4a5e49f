package main

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

// pipeline is a system from business transaction, through Kafka, to the effect
// of a consumer that has a database of its own.
type pipeline struct {
	outbox outbox
	events int
	// consume starts a member of the group, which calls done once an event's effect has committed.
	consume func(c *cluster, group string, pool *pgxpool.Pool, done func())
}

func init() {
	ours := posternOutbox(posternOnBeginFunc)
	register(scenario{name: "pipeline", servers: []string{"kafka"},
		targets: []target{{atLeast: 2}, {system: posternBatched, atLeast: 2}},
		systems: systems{
			postern:        pipeline{ours, 8000, consumeByInbox(1)}.run,
			posternBatched: pipeline{ours, 12_000, consumeByInbox(100)}.run,
			"watermill":    pipeline{watermillOutbox, 4000, consumeByRouter}.run,
		}})
}

func (p pipeline) run(r *run) {
	c, group := warmKafka(r), testenv.Name("bench")
	r.must(c.admin.CommitAllOffsets(r.ctx, group, c.start.Offsets()))
	r.Cleanup(func() { _, _ = kadm.NewClient(c.client()).DeleteGroup(context.Background(), group) })
	consumerURL, pool := inboxJob{}.database(r)
	var handled atomic.Int64
	p.consume(c, group, pool, func() { handled.Add(1) })

	r.gather = r.gathering()
	url, write := p.outbox.open(r)
	p.outbox.relay(r, url, c.producer())
	b := scattered(lifeWarmUp + r.size(p.events))
	pass := func(from, to int) {
		r.writeEach(write, b, from, to)
		r.until("the effects", func() bool { return handled.Load() >= int64(to) })
	}
	pass(0, lifeWarmUp) // The consumer has joined its group after this.
	r.timed(b.events-lifeWarmUp, func() { pass(lifeWarmUp, b.events) })
	r.expectUpserts(consumerURL, b.events)
}

func consumeByInbox(batchSize int) func(*cluster, string, *pgxpool.Pool, func()) {
	return func(c *cluster, group string, pool *pgxpool.Pool, done func()) {
		quiet := slog.New(slog.DiscardHandler)
		source, err := kafka.NewSource(kafka.SourceConfig{Brokers: c.brokers, Group: group, Topics: []string{benchTopic}, Logger: quiet})
		c.r.must(err)
		consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{
			Name: "bench", BatchSize: batchSize, Logger: quiet,
			Hooks: inbox.Hooks{Settled: func(_ inbox.Handling, outcome inbox.Outcome, _ string) {
				if outcome == inbox.Processed {
					done()
				}
			}},
		}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, quoteUpsertSQL, e.Key)
			return err
		})
		c.r.must(err)
		c.r.background(func(ctx context.Context) error { return consumer.Run(ctx, source) })
	}
}

// consumeByRouter handles each partition's messages in turn, as Watermill does.
func consumeByRouter(c *cluster, group string, pool *pgxpool.Pool, done func()) {
	config := wmkafka.DefaultSaramaSubscriberConfig()
	config.Version, config.Consumer.MaxWaitTime = sarama.V3_6_0_0, 50*time.Millisecond
	subscriber, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: c.brokers, ConsumerGroup: group, OverwriteSaramaConfig: config, Unmarshaler: wmkafka.DefaultMarshaler{},
	}, nil)
	c.r.must(err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	c.r.must(err)
	router.AddConsumerHandler("bench", benchTopic, subscriber, func(m *message.Message) error {
		first, err := handleOnce(m.Context(), pool, m.Metadata["ce_source"], m.Metadata["ce_id"], m.Metadata["ce_partitionkey"])
		if first && err == nil {
			done()
		}
		return err
	})
	c.r.background(router.Run)
}
