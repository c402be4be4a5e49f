package core_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
)

func ExampleNewRelay_shortLivedPassword() {
	var (
		pool     *pgxpool.Pool // the application's
		routes   []core.Route
		newToken func(ctx context.Context, user string) (string, error) // from a cloud's SDK, or a vault
	)

	database := pool.Config() // or pgxpool.ParseConfig(url)
	database.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) (err error) {
		conn.Password, err = newToken(ctx, conn.User)
		return err
	}
	relay, err := core.NewRelay(database, core.RelayConfig{Routes: routes})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(relay.Run(context.Background()))
}
