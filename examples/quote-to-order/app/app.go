// Package app holds three services, each with a database of its own, that take an
// accepted quote to a closed order and a notification.
package app

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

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

	DatabaseURL, RedisURL, AMQPURL, CamundaURL string
	WebhookURL, WebhookSecret                  string
}

// OrderExchange is the RabbitMQ exchange of order events.
func (c Config) OrderExchange() string { return c.Tenant + ".order.events" }

// NotificationQueue is the RabbitMQ queue of the notification service.
func (c Config) NotificationQueue() string { return c.Tenant + ".notifications" }

// Run migrates a service's database, and runs the service until ctx ends.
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

// together runs a service's parts until ctx ends or one of them fails.
func together(ctx context.Context, parts ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part(ctx) })
	}
	return group.Wait()
}

// listen serves HTTP until ctx ends.
func listen(ctx context.Context, addr string, handler http.Handler) error {
	server := &http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
