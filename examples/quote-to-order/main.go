// Quote-to-order runs one service of the reference application. See README.md.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"time"

	"github.com/postern/postern/examples/quote-to-order/app"
)

func main() {
	var cfg app.Config
	service := flag.String("service", "", "quotes, orders or notifications")
	flag.StringVar(&cfg.Tenant, "tenant", "acme", "the tenant to serve")
	flag.StringVar(&cfg.Listen, "listen", "127.0.0.1:8080", "the quote service's address")
	flag.StringVar(&cfg.Health, "health", "", "the address of /readyz and /livez, such as 127.0.0.1:8081")
	flag.StringVar(&cfg.QuoteTopic, "topic", "cpq.quote.events.v1", "the Kafka topic of quote events")
	flag.DurationVar(&cfg.PaymentTerm, "payment-term", time.Hour, "how long an order may stay unpaid")
	flag.Parse()
	cfg.DatabaseURL, cfg.Kafka = os.Getenv("DATABASE_URL"), os.Getenv("KAFKA_BROKERS")
	cfg.RedisURL, cfg.AMQPURL, cfg.CamundaURL = os.Getenv("REDIS_URL"), os.Getenv("AMQP_URL"), os.Getenv("CAMUNDA_URL")
	cfg.WebhookURL, cfg.WebhookSecret, cfg.GatewayURL = os.Getenv("WEBHOOK_URL"), os.Getenv("WEBHOOK_SECRET"), os.Getenv("GATEWAY_URL")

	if err := app.Run(context.Background(), *service, cfg); err != nil {
		log.Fatal(err)
	}
}
