package telemetry_test

import (
	"log"
	"os"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/telemetry"
)

func Example() {
	var routes []core.Route
	tel, err := telemetry.New(telemetry.Config{}) // OpenTelemetry's global providers
	if err != nil {
		log.Fatal(err)
	}
	relayConfig := core.RelayConfig{Routes: routes, Hooks: tel.RelayHooks()}
	inboxConfig := inbox.Config{Name: "orders", Hooks: tel.InboxHooks()}
	_, _ = relayConfig, inboxConfig
}

func ExampleTelemetry_Observe() {
	var tel *telemetry.Telemetry
	databaseURL := os.Getenv("DATABASE_URL")

	client, err := ops.New(databaseURL, ops.Config{})
	if err != nil {
		log.Fatal(err)
	}
	stop, err := tel.Observe(client)
	if err != nil {
		log.Fatal(err)
	}

	// When the process ends:
	_ = stop()
	client.Close()
}
