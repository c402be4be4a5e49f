package workflow_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

func ExampleWriter_Start() {
	ctx, tx := context.Background(), new(coretest.Tx)

	commands, err := workflow.NewWriter(workflow.WriterConfig{Source: "order-service", Route: "workflow"})
	if err != nil {
		log.Fatal(err)
	}
	submitted, err := commands.Start(ctx, tx, workflow.Start{
		Tenant: "acme", Process: "fulfilment", BusinessKey: "order-7",
		Variables: workflow.Variables{"cents": workflow.Int(9900), "express": workflow.Bool(true)},
	})
	fmt.Println(submitted, err)
	// Output: true <nil>
}

func ExampleWriter_Correlate() {
	commands, err := workflow.NewWriter(workflow.WriterConfig{Source: "order-service", Route: "workflow"})
	if err != nil {
		log.Fatal(err)
	}
	// An inbox handler gets such a context.
	ctx, tx := core.CausedBy(context.Background(), core.Event{Source: "payments", ID: "1"}), new(coretest.Tx)

	submitted, err := commands.Correlate(ctx, tx, workflow.Message{Tenant: "acme", Name: "PaymentReceived", BusinessKey: "order-7"})
	fmt.Println(submitted, err)
	// Output: true <nil>
}

func ExampleWorker() {
	run := func(ctx context.Context, databaseURL string) error {
		engine, err := camunda.New(camunda.Config{URL: os.Getenv("CAMUNDA_URL")})
		if err != nil {
			return err
		}
		worker, err := workflow.NewWorker(databaseURL, workflow.WorkerConfig{Engine: engine})
		if err != nil {
			return err
		}
		defer worker.Close()
		relay, err := core.NewRelay(databaseURL, core.RelayConfig{Routes: []core.Route{worker.Route("workflow")}})
		if err != nil {
			return err
		}
		return relay.Run(ctx)
	}
	log.Println(run(context.Background(), os.Getenv("DATABASE_URL")))
}

func ExampleWorker_Unfinished() {
	report := func(ctx context.Context, worker *workflow.Worker) error {
		late, err := worker.Unfinished(ctx, 5*time.Minute, 100)
		for _, c := range late {
			log.Println(c.Name, c.BusinessKey, c.Status, c.LastError)
		}
		return err
	}
	_ = report
}
