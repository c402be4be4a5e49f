package app

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/service"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

// quote_id is not unique, to show that the inbox alone prevents a second order.
const orderTables = `CREATE TABLE IF NOT EXISTS customer_order (
	id text PRIMARY KEY, quote_id text NOT NULL, cents bigint NOT NULL,
	status text NOT NULL DEFAULT 'UNPAID', refunded boolean NOT NULL DEFAULT false)`

type orders struct {
	cfg      Config
	outbox   *core.Writer
	commands *workflow.Writer
	consumer *inbox.Consumer
	parts    service.Config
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
	quoteEvents, err := kafka.NewSource(kafka.SourceConfig{
		Brokers: strings.Split(cfg.Kafka, ","), Group: cfg.Tenant + ".orders", Topics: []string{cfg.QuoteTopic},
		Options: []kgo.Opt{kgo.SessionTimeout(10 * time.Second)},
	})
	if err != nil {
		return err
	}
	o, err := newOrders(db, cfg, rabbit, worker.Route("workflow"))
	if err != nil {
		return err
	}
	o.parts.Consumers[o.consumer] = []inbox.Source{quoteEvents, completions{cfg}}
	return service.Run(ctx, o.parts)
}

// newOrders builds all of the service that needs only its database, so that tests can.
func newOrders(db *sqlx.DB, cfg Config, announce core.Transport, routes ...core.Route) (*orders, error) {
	routes = append(routes,
		core.Route{Name: "orders", Match: core.Type(orderCreated.Name()), Topic: cfg.OrderExchange(), Transport: announce},
		core.Route{Name: "charges", Match: core.Type(chargeRequested.Name()), Transport: inbox.Local("charges")},
		core.Route{Name: "refunds", Match: core.Type(refundRequested.Name()), Transport: inbox.Local("refunds")},
		core.Route{Name: "timeouts", Match: core.Type(paymentOverdue.Name()), Transport: inbox.Local("orders")})
	o := &orders{cfg: cfg}
	var mux contract.Mux[*sqlx.Tx]
	contract.Handle(&mux, quoteAccepted, o.create)
	contract.Handle(&mux, paymentOverdue, func(ctx context.Context, tx *sqlx.Tx, _ core.Event, order Order) error {
		return setStatus(ctx, tx, order.ID, "OVERDUE")
	})
	contract.Handle(&mux, orderFulfilled, func(ctx context.Context, tx *sqlx.Tx, _ core.Event, f fulfilment) error {
		return setStatus(ctx, tx, f.OrderID, "CLOSED")
	})

	var (
		errs             [6]error
		relay            *core.Relay
		charges, refunds *inbox.Consumer
	)
	o.outbox, errs[0] = core.NewWriter(core.WriterConfig{Source: "order-service", Routes: routes})
	o.commands, errs[1] = workflow.NewWriter(workflow.WriterConfig{Source: "order-service", Route: "workflow"})
	relay, errs[2] = core.NewRelay(cfg.DatabaseURL, core.RelayConfig{Routes: routes})
	o.consumer, errs[3] = inbox.New(inbox.SQLX(db), inbox.Config{Name: "orders", Workers: 4}, mux.Dispatch)
	charges, errs[4] = inbox.NewEffect(inbox.SQLX(db), inbox.Config{Name: "charges", Workers: 2}, o.charge())
	refunds, errs[5] = inbox.NewEffect(inbox.SQLX(db), inbox.Config{Name: "refunds", Workers: 1}, o.refund())
	o.parts = service.Config{Relays: []*core.Relay{relay}, Consumers: service.Consumers{o.consumer: nil, charges: nil, refunds: nil}, Health: cfg.Health}
	return o, errors.Join(errs[:]...)
}

// create commits the order, its event, the request for its payment and that payment's
// timeout together with the inbox's record of e. All inherit e's correlation id from ctx.
func (o *orders) create(ctx context.Context, tx *sqlx.Tx, e core.Event, quote Quote) error {
	order := Order{ID: core.NewID(), QuoteID: quote.ID, Customer: quote.Customer, Cents: quote.Cents}
	_, err := tx.ExecContext(ctx, "INSERT INTO customer_order (id, quote_id, cents) VALUES ($1, $2, $3)", order.ID, quote.ID, quote.Cents)
	if err != nil {
		return err
	}
	about := core.Event{Tenant: e.Tenant, AggregateType: "ORDER", AggregateID: order.ID}
	timeout := about
	timeout.ID, timeout.AvailableAt = timeoutID(order.ID), time.Now().Add(o.cfg.PaymentTerm)
	return errors.Join(
		orderCreated.Enqueue(ctx, o.outbox, tx, order, about),
		chargeRequested.Enqueue(ctx, o.outbox, tx, order, about),
		paymentOverdue.Enqueue(ctx, o.outbox, tx, order, timeout))
}

func timeoutID(order string) string { return "payment-timeout/" + order }

func setStatus(ctx context.Context, tx *sqlx.Tx, order, status string) error {
	_, err := tx.ExecContext(ctx, "UPDATE customer_order SET status = $2 WHERE id = $1", order, status)
	return err
}

// topology is declared at both ends, so that either may start first.
func topology(cfg Config) rabbitmq.Topology {
	return rabbitmq.Topology{
		Exchanges: []rabbitmq.Exchange{{Name: cfg.OrderExchange()}},
		Queues:    []rabbitmq.Queue{{Name: cfg.NotificationQueue(), Bindings: []rabbitmq.Binding{{Exchange: cfg.OrderExchange()}}}},
	}
}
