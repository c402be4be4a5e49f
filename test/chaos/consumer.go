package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
)

const consumerWorkers = 3

// runConsumer runs an inbox for each of Kafka, RabbitMQ and the webhook.
func runConsumer(ctx context.Context, c *child) error {
	db, err := c.pool(ctx, 3*(consumerWorkers+1))
	if err != nil {
		return err
	}
	var errs [5]error
	var topic, queue inbox.Source
	topic, errs[0] = kafka.NewSource(kafka.SourceConfig{
		Brokers: []string{c.Kafka}, Group: c.Topic, Topics: []string{c.Topic}, Logger: c.log,
		// Partitions must move within a fault.
		Options: []kgo.Opt{c.kafkaLink(), kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(time.Second), kgo.RebalanceTimeout(10 * time.Second)},
	})
	queue, errs[1] = rabbitmq.NewSource(rabbitmq.SourceConfig{URL: c.AMQP, Queue: c.Queue, Logger: c.log})
	var fromKafka, fromRabbit, fromWebhook *inbox.Consumer
	fromKafka, errs[2] = c.inbox(db, kafkaRoute, 50)
	fromRabbit, errs[3] = c.inbox(db, rabbitRoute, 10)
	fromWebhook, errs[4] = c.inbox(db, webhookRoute, 1)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	handler, err := webhook.NewHandler(fromWebhook, webhook.HandlerConfig{Secret: webhookSecret, Sources: []string{"chaos"}, AnyTenant: true, Logger: c.log})
	if err != nil {
		return err
	}
	c.mux.Handle("/hook", handler)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return fromKafka.Run(ctx, topic) })
	group.Go(func() error { return fromRabbit.Run(ctx, queue) })
	group.Go(func() error { return fromWebhook.Run(ctx) })
	return group.Wait()
}

// inbox uses neither SkipStale nor HoldEarly, which would hide disorder.
func (c *child) inbox(db *pgxpool.Pool, r route, batchSize int) (*inbox.Consumer, error) {
	cfg := inbox.Config{
		Name: routeNames[r], Workers: consumerWorkers, BatchSize: batchSize, Retry: quickRetry, Timeout: 10 * time.Second,
		Retention: core.Retention{Inbox: keepInbox}, Logger: c.log,
		Hooks: inbox.Hooks{Settled: func(inbox.Handling, inbox.Outcome, string) { c.reach(afterEffect) }},
	}
	handle := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if _, err := tx.Exec(ctx, `INSERT INTO effect (route, fingerprint) VALUES ($1, $2)`, int(r), fingerprint(e.ID, e.Payload)); err != nil {
			return err
		}
		c.reach(inHandler)
		return handlerPoison(e.Type)
	}
	if r != rabbitRoute {
		return inbox.New(inbox.Pgx(db), cfg, handle)
	}
	return inbox.NewBatch(inbox.Pgx(db), cfg, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		for _, e := range events {
			if err := handle(ctx, tx, e); err != nil {
				return err
			}
		}
		return nil
	})
}
