package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/kafka"
)

// An order has no unique key, so a second effect would show.
const tablesSQL = `
CREATE TABLE quote (id text PRIMARY KEY, revision bigint NOT NULL);
CREATE TABLE acceptance (event_id text PRIMARY KEY);
CREATE TABLE sales_order (n bigserial, event_id text NOT NULL, quote text NOT NULL, revision bigint NOT NULL)`

var errChangedMind = errors.New("the customer changed their mind")

func routes(transport core.Transport) []core.Route {
	return []core.Route{{Name: "quotes", Match: core.Aggregate("QUOTE"), Topic: topic, Transport: transport}}
}

// write is the quote service. It runs transactions until limit have been begun.
func (d *demo) write(ctx context.Context, limit int64) error {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: routes(nil), Schema: d.schema})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for d.begun.Load() < limit && ctx.Err() == nil {
		rollBack := d.begun.Add(1)%10 == 0
		group.Go(func() error {
			err := core.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
				if err := accept(ctx, tx, outbox, strconv.Itoa(rand.IntN(quotes))); err != nil || !rollBack {
					return err
				}
				return errChangedMind
			})
			if errors.Is(err, errChangedMind) {
				d.rolledBack.Add(1)
				return nil
			} else if err == nil {
				d.committed.Add(1)
			}
			return err
		})
	}
	return group.Wait()
}

// accept accepts a quote's next revision, and announces it in the same transaction.
func accept(ctx context.Context, tx pgx.Tx, outbox *core.Writer, quote string) error {
	id := core.NewID()
	var revision int64
	err := tx.QueryRow(ctx, `WITH noted AS (INSERT INTO acceptance VALUES ($2))
		INSERT INTO quote VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET revision = quote.revision + 1
		RETURNING revision`, quote, id).Scan(&revision)
	if err != nil {
		return err
	}
	return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{
		ID: id, Type: "QuoteAccepted", Tenant: "acme",
		AggregateType: "QUOTE", AggregateID: quote, AggregateVersion: revision,
		Payload: fmt.Appendf(nil, `{"quote": %q, "revision": %d}`, quote, revision),
	})
}

// relay runs a relay, and another whenever one is interrupted.
func (d *demo) relay(ctx context.Context) error {
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: d.broker.addrs})
	if err != nil {
		return err
	}
	defer producer.Close()
	for ctx.Err() == nil {
		if err := d.relayUntilInterrupted(ctx, producer); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) relayUntilInterrupted(ctx context.Context, producer *kafka.Transport) error {
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	// The worst moment: Kafka has a batch, and the relay never learns of it.
	loseAck := func(_ string, publish core.TransportFunc) core.TransportFunc {
		return func(ctx context.Context, batch []*core.Message) []error {
			outcomes := publish(ctx, batch)
			if outcomes[0] != nil || !d.loseAck.CompareAndSwap(true, false) {
				return outcomes
			}
			interrupt()
			return slices.Repeat([]error{core.Unavailable(errors.New("interrupted"))}, len(batch))
		}
	}
	relay, err := core.NewRelay(d.url, core.RelayConfig{
		Routes: routes(producer), Schema: d.schema, Logger: d.logger, Hooks: core.RelayHooks{Publish: loseAck},
	})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// consume is the order service. It places an order for each accepted quote.
func (d *demo) consume(ctx context.Context) error {
	source, err := kafka.NewSource(kafka.SourceConfig{
		Brokers: d.broker.addrs, Group: "order-service", Topics: []string{topic}, Logger: d.logger,
	})
	if err != nil {
		return err
	}
	config := inbox.Config{Name: "order-service", Schema: d.schema, Workers: workers, BatchSize: 50, Logger: d.logger}
	consumer, err := inbox.New(inbox.Pgx(d.pool), config, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		_, err := tx.Exec(ctx, `INSERT INTO sales_order (event_id, quote, revision) VALUES ($1, $2, $3)`,
			e.ID, e.AggregateID, e.AggregateVersion)
		return err
	})
	if err != nil {
		return err
	}
	return consumer.Run(ctx, source)
}
