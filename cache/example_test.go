package cache_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

func ExampleRoute() {
	var rdb redis.UniversalClient // Only a relay needs these two.
	var producer core.Transport

	quoteKeys := func(e core.Event) []string {
		if e.AggregateType != "QUOTE" {
			return nil
		}
		return []string{"quote:" + e.AggregateID, "open-quotes:" + e.Tenant}
	}
	routes := []core.Route{
		{Name: "quotes", Transport: producer},
		cache.Route("quote-cache", rdb, quoteKeys),
	}

	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: routes})
	if err != nil {
		log.Fatal(err)
	}
	var tx coretest.Tx
	err = outbox.Enqueue(context.Background(), &tx, core.Event{
		Type: "QuoteAccepted", Tenant: "acme", AggregateType: "QUOTE", AggregateID: "7", Payload: []byte(`{"cents":900}`),
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range tx.Messages() {
		fmt.Println(m.Route, string(m.Payload))
	}
	// Output:
	// quotes {"cents":900}
	// quote-cache ["quote:7","open-quotes:acme"]
}

func ExampleReader() {
	type Quote struct{ Status string }
	ctx, id := context.Background(), "7"
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}

	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	quotes, err := cache.NewReader[Quote](rdb, cache.ReaderConfig{TTL: 10 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	quote, err := quotes.Get(ctx, "quote:"+id, func(ctx context.Context) (q Quote, err error) {
		err = db.QueryRowContext(ctx, "SELECT status FROM quote WHERE id = $1", id).Scan(&q.Status)
		return q, err
	})
	fmt.Println(quote, err)
}
