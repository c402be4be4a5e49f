// Package app holds three services, each with a database of its own, that take an
// accepted quote to a paid and closed order and a notification.
package app

import (
	"context"
	"fmt"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/migrations"
)

// Config says where a service's servers are. Each service uses only some.
type Config struct {
	// Tenant is whom this deployment serves. It also names the queues.
	Tenant string
	// Listen is the quote service's host:port.
	Listen string
	// Health, if set, is the host:port of /readyz and /livez.
	Health string
	// Kafka lists brokers, separated by commas.
	Kafka string
	// QuoteTopic is the Kafka topic of quote events. It must exist.
	QuoteTopic string
	// PaymentTerm is how long an order may stay unpaid.
	PaymentTerm time.Duration

	DatabaseURL, RedisURL, AMQPURL, CamundaURL string
	WebhookURL, WebhookSecret, GatewayURL      string
}

// OrderExchange is the RabbitMQ exchange of order events.
func (c Config) OrderExchange() string { return c.Tenant + ".order.events" }

// NotificationQueue is the RabbitMQ queue of the notification service.
func (c Config) NotificationQueue() string { return c.Tenant + ".notifications" }

// Run migrates a service's database, and runs the service until ctx ends or a signal comes.
func Run(ctx context.Context, service string, cfg Config) error {
	run, ok := map[string]func(context.Context, *sqlx.DB, Config) error{
		"quotes": runQuotes, "orders": runOrders, "notifications": runNotifications,
	}[service]
	if !ok {
		return fmt.Errorf("unknown service %q; choose quotes, orders or notifications", service)
	}
	if _, err := migrations.Up(ctx, cfg.DatabaseURL, ""); err != nil {
		return err
	}
	db, err := sqlx.Open("pgx", cfg.DatabaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return run(ctx, db, cfg)
}
