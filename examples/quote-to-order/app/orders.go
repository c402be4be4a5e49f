package app

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

// quote_id is not unique, to show that the inbox alone prevents a second order.
const orderTables = `CREATE TABLE IF NOT EXISTS customer_order (
	id text PRIMARY KEY, quote_id text NOT NULL, cents bigint NOT NULL, status text NOT NULL DEFAULT 'OPEN')`

type orders struct {
	outbox   *core.Writer
	commands *workflow.Writer
}

func runOrders(ctx context.Context, db *sqlx.DB, cfg Config) error {
	if _, err := db.ExecContext(ctx, orderTables); err != nil {
		return err
	}
	rabbit, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: cfg.AMQPURL, Topology: topology(cfg)})
	if err != nil {
		return err
	}
	defer rabbit.Close()
	engine, err := camunda.New(camunda.Config{URL: cfg.CamundaURL})
	if err != nil {
		return err
	}
	worker, err := workflow.NewWorker(cfg.DatabaseURL, workflow.WorkerConfig{Engine: engine})
	if err != nil {
		return err
	}
	defer worker.Close()

	routes := []core.Route{
		{Name: "orders", Topic: cfg.OrderExchange(), Transport: rabbit},
		worker.Route("workflow"),
	}
	var o orders
	if o.outbox, err = core.NewWriter(core.WriterConfig{Source: "order-service", Routes: routes}); err != nil {
		return err
	}
	if o.commands, err = workflow.NewWriter(workflow.WriterConfig{Source: "order-service", Route: "workflow"}); err != nil {
		return err
	}
	relay, err := core.NewRelay(cfg.DatabaseURL, core.RelayConfig{Routes: routes})
	if err != nil {
		return err
	}

	var mux contract.Mux[*sqlx.Tx]
	contract.Handle(&mux, quoteAccepted, o.create)
	contract.Handle(&mux, orderFulfilled, o.close)
	consumer, err := inbox.New(inbox.SQLX(db), inbox.Config{Name: "orders", Workers: 4}, mux.Dispatch)
	if err != nil {
		return err
	}
	quoteEvents, err := kafka.NewSource(kafka.SourceConfig{
		Brokers: strings.Split(cfg.Kafka, ","), Group: cfg.Tenant + ".orders", Topics: []string{cfg.QuoteTopic},
		Options: []kgo.Opt{kgo.SessionTimeout(10 * time.Second)},
	})
	if err != nil {
		return err
	}
	return together(ctx, relay.Run, probes(cfg.Health, relay, consumer),
		func(ctx context.Context) error { return consumer.Run(ctx, quoteEvents, completions{cfg}) })
}

// create commits the order, its event and its process's start together with the
// inbox's record of e. Both inherit e's correlation id from ctx.
func (o orders) create(ctx context.Context, tx *sqlx.Tx, e core.Event, quote Quote) error {
	order := Order{ID: core.NewID(), QuoteID: quote.ID, Customer: quote.Customer}
	_, err := tx.ExecContext(ctx, "INSERT INTO customer_order (id, quote_id, cents) VALUES ($1, $2, $3)", order.ID, quote.ID, quote.Cents)
	if err != nil {
		return err
	}
	err = orderCreated.Enqueue(ctx, o.outbox, tx, order, core.Event{Tenant: e.Tenant, AggregateType: "ORDER", AggregateID: order.ID})
	if err != nil {
		return err
	}
	_, err = o.commands.Start(ctx, tx, workflow.Start{
		Tenant: e.Tenant, Process: "fulfilment", BusinessKey: order.ID,
		Variables: workflow.Variables{"cents": workflow.Int(quote.Cents), "correlationId": workflow.String(cmp.Or(e.CorrelationID, e.ID))},
	})
	return err
}

func (orders) close(ctx context.Context, tx *sqlx.Tx, _ core.Event, f fulfilment) error {
	_, err := tx.ExecContext(ctx, "UPDATE customer_order SET status = 'CLOSED' WHERE id = $1", f.OrderID)
	return err
}

// topology is declared at both ends, so that either may start first.
func topology(cfg Config) rabbitmq.Topology {
	return rabbitmq.Topology{
		Exchanges: []rabbitmq.Exchange{{Name: cfg.OrderExchange()}},
		Queues:    []rabbitmq.Queue{{Name: cfg.NotificationQueue(), Bindings: []rabbitmq.Binding{{Exchange: cfg.OrderExchange()}}}},
	}
}
