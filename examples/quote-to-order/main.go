// Quote-to-order runs one service of the reference application. See README.md.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/postern/postern/examples/quote-to-order/app"
)

func main() {
	var cfg app.Config
	service := flag.String("service", "", "quotes, orders or notifications")
	flag.StringVar(&cfg.Tenant, "tenant", "acme", "the tenant to serve")
	flag.StringVar(&cfg.Listen, "listen", "127.0.0.1:8080", "the quote service's address")
	flag.StringVar(&cfg.Health, "health", "", "the address of /readyz and /livez, such as 127.0.0.1:8081")
	flag.StringVar(&cfg.QuoteTopic, "topic", "cpq.quote.events.v1", "the Kafka topic of quote events")
	flag.Parse()
	cfg.DatabaseURL, cfg.Kafka = os.Getenv("DATABASE_URL"), os.Getenv("KAFKA_BROKERS")
	cfg.RedisURL, cfg.AMQPURL, cfg.CamundaURL = os.Getenv("REDIS_URL"), os.Getenv("AMQP_URL"), os.Getenv("CAMUNDA_URL")
	cfg.WebhookURL, cfg.WebhookSecret = os.Getenv("WEBHOOK_URL"), os.Getenv("WEBHOOK_SECRET")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := app.Run(ctx, *service, cfg)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
