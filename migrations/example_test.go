package migrations_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/postern/postern/migrations"
)

func ExampleUp() {
	ctx, databaseURL := context.Background(), os.Getenv("DATABASE_URL")
	applied, err := migrations.Up(ctx, databaseURL, "postern")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("applied:", applied)
}

func ExampleScripts() {
	scripts, err := migrations.Scripts("postern")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(scripts[0].Version, scripts[0].Name)
	// Output: 1 001_outbox.sql
}

func ExampleGrants() {
	grants, err := migrations.Grants("postern", migrations.Writer, "quote_service")
	if err != nil {
		log.Fatal(err)
	}
	first, _, _ := strings.Cut(grants, "\n")
	fmt.Println(first)
	// Output: GRANT USAGE ON SCHEMA "postern" TO "quote_service";
}
