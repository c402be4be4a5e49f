package app

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/service"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
)

func runNotifications(ctx context.Context, db *sqlx.DB, cfg Config) error {
	endpoint, err := webhook.NewTransport(webhook.TransportConfig{URL: cfg.WebhookURL, Secret: cfg.WebhookSecret})
	if err != nil {
		return err
	}
	defer endpoint.Close()
	routes := []core.Route{{Name: "webhook", Transport: endpoint}}
	outbox, err := core.NewWriter(core.WriterConfig{Source: "notification-service", Routes: routes})
	if err != nil {
		return err
	}
	relay, err := core.NewRelay(cfg.DatabaseURL, core.RelayConfig{Routes: routes})
	if err != nil {
		return err
	}

	// An HTTP call cannot be rolled back, so the handler enqueues it. The receiver
	// may get it twice, but always with the same id.
	var mux contract.Mux[*sqlx.Tx]
	contract.Handle(&mux, orderCreated, func(ctx context.Context, tx *sqlx.Tx, e core.Event, order Order) error {
		return orderConfirmation.Enqueue(ctx, outbox, tx, order, core.Event{Tenant: e.Tenant, AggregateType: "ORDER", AggregateID: order.ID})
	})
	consumer, err := inbox.New(inbox.SQLX(db), inbox.Config{Name: "notifications", Workers: 4}, mux.Dispatch)
	if err != nil {
		return err
	}
	orderEvents, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: cfg.AMQPURL, Queue: cfg.NotificationQueue(), Topology: topology(cfg)})
	if err != nil {
		return err
	}
	return service.Run(ctx, service.Config{Relays: []*core.Relay{relay}, Consumers: service.Consumers{consumer: {orderEvents}}, Health: cfg.Health})
}
