package inbox_test

import (
	"log"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

func ExampleLocal() {
	routes := []core.Route{
		{Name: "orders", Match: core.Type("QuoteAccepted"), Transport: inbox.Local("order-service")},
	}
	relay, err := core.NewRelay(os.Getenv("POSTERN_DATABASE_URL"), core.RelayConfig{Routes: routes})
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "order-service"}, book)
	if err != nil {
		log.Fatal(err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return relay.Run(ctx) })
	group.Go(func() error { return consumer.Run(ctx) })
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
}
