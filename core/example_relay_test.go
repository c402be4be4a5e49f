package core_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/webhook"
)

func ExampleRelay() {
	partner, err := webhook.NewTransport(webhook.TransportConfig{URL: "https://partner.example/events"})
	if err != nil {
		log.Print(err)
		return
	}
	defer partner.Close()

	routes := []core.Route{
		{Name: "quotes", Match: core.Aggregate("QUOTE"), Transport: partner},
	}
	relay, err := core.NewRelay(os.Getenv("POSTERN_DATABASE_URL"), core.RelayConfig{Routes: routes})
	if err != nil {
		log.Print(err)
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := relay.Run(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleRelay_Ready() {
	var relay *core.Relay // from core.NewRelay

	http.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := relay.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
}

func ExampleRetryPolicy() {
	route := core.Route{
		Name:  "partner",
		Retry: core.RetryPolicy{Backoff: []time.Duration{time.Second, time.Minute}, MaxAttempts: 10},
	}
	log.Print(route.Retry.Next(1))
}

func ExampleLimit() {
	route := core.Route{
		Name:      "partners",
		Lane:      func(m *core.Message) string { return m.Headers["partner"] },
		Limit:     core.Limit{Concurrency: 16},
		LaneLimit: core.Limit{Rate: 10, Concurrency: 2},
	}
	log.Print(route.Name)
}
