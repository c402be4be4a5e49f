package ops_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/ops"
)

var (
	ctx            = context.Background()
	quotes, orders *ops.Client
)

func ExampleClient_Status() {
	client, err := ops.New(os.Getenv("DATABASE_URL"), ops.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	status, err := client.Status(ctx)
	if err != nil {
		log.Print(err)
	}
	for _, route := range status.Routes {
		fmt.Println(route.Name, route.State(), route.Pending, route.OldestPending)
	}
}

func ExampleClient_Replay() {
	result, err := quotes.Replay(ctx, ops.Change{
		Filter:  ops.Filter{Route: "quotes", Since: time.Now().Add(-2 * time.Hour)},
		Audit:   ops.Audit{Actor: "on-call", Reason: "the topic was recreated"},
		Rate:    500,
		Confirm: func(r ops.Result) bool { return r.Matched < 100_000 },
	})
	fmt.Println(result.Changed, err)
}

func ExampleClient_Backfill() {
	result, err := quotes.Backfill(ctx, ops.Backfill{
		Route:   core.Route{Name: "search", Topic: "quote-index", Match: core.Aggregate("QUOTE")},
		From:    "quotes",
		Audit:   ops.Audit{Actor: "deploy", Reason: "a new index"},
		Confirm: func(r ops.Result) bool { return r.Matched < 1_000_000 },
	})
	fmt.Println(result.Changed, err)
}

func ExampleTrace() {
	timeline, err := ops.Trace(ctx, ops.TraceQuery{AggregateID: "Q-1042"}, quotes, orders)
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range timeline.Steps {
		fmt.Println(step.At, step.Database, step.Event.Type, step.What, step.Detail)
	}
}

func ExampleClient_Retain() {
	deleted, err := quotes.Retain(ctx, ops.Cleanup{Outbox: 7 * 24 * time.Hour})
	fmt.Println(deleted.Outbox, err)
}

// A relay runs retention by itself; this one keeps a week and archives the rest.
func Example_retention() {
	var routes []core.Route
	upload := func(context.Context, string, []json.RawMessage) error { return nil }

	relay, err := core.NewRelay(os.Getenv("DATABASE_URL"), core.RelayConfig{
		Routes: routes,
		Retention: core.Retention{
			Outbox: 7 * 24 * time.Hour,
			Archive: func(ctx context.Context, table string, rows []json.RawMessage) error {
				return upload(ctx, table, rows)
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(relay.Run(ctx))
}
