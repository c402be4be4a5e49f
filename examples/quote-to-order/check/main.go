// Check runs the quote-to-order services against real servers, sends every request
// twice, kills each service once, and verifies that everything happened once.
// Run it with "make example".
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func main() {
	testenv.RunRole(roles)
	quotes := flag.Int("quotes", 200, "how many quotes to accept")
	flag.Parse()
	if *quotes < 1 {
		log.Fatal("-quotes must be positive")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := testenv.Run(ctx, func(ctx context.Context, t testenv.TB) error {
		return check(ctx, t, *quotes, (*testenv.Child).Kill)
	})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// check stops each service once, with interrupt, while quotes are accepted.
func check(ctx context.Context, t testenv.TB, quotes int, interrupt func(*testenv.Child)) error {
	s := startSystem(t)
	if err := s.drive(ctx, quotes, interrupt); err != nil {
		return err
	}
	return s.verify(ctx, quotes)
}
