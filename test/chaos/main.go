// Command chaos runs writers, relays and consumers as real processes on real
// servers, breaks them at random, and then compares what committed with what
// arrived and what took effect. See docs/chaos.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

type options struct {
	seed     uint64
	duration time.Duration
	rate     float64
	every    time.Duration
	longest  time.Duration
	hold     time.Duration
	shared   bool
}

func main() {
	testenv.RunRole(roles)
	var o options
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "decides the faults and the events (default: random)")
	flag.DurationVar(&o.duration, "duration", 5*time.Minute, "how long to write and break things; from 20m, growth is judged too")
	flag.Float64Var(&o.rate, "rate", 500, "events a second, over all writers")
	flag.DurationVar(&o.every, "every", 2*time.Second, "the mean time between faults")
	flag.DurationVar(&o.longest, "longest", 12*time.Second, "the longest that a fault lasts")
	flag.DurationVar(&o.hold, "hold", 3*time.Minute, "how long to hold the Kafka consumer back; the inbox remembers for a minute")
	flag.BoolVar(&o.shared, "shared", false, "use the Kafka and RabbitMQ of scripts/services, and leave them running")
	logFile := flag.String("log", "", "a file for the logs of writers, relays and consumers")
	flag.Parse()
	if flag.NArg() > 0 || o.duration <= 0 || o.rate <= 0 || o.every <= 0 || o.longest <= 0 || o.hold < 0 {
		fmt.Fprintln(os.Stderr, "chaos: it takes only flags, and their durations and rate must be positive")
		os.Exit(2)
	}
	os.Exit(runProgram(o, *logFile))
}

func runProgram(o options, logFile string) (status int) {
	log.SetOutput(io.Discard)
	if logFile != "" {
		file, err := os.Create(logFile)
		if err != nil {
			fmt.Fprintln(os.Stderr, "chaos:", err)
			return 2
		}
		defer file.Close()
		log.SetOutput(file)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var result *verdict
	err := testenv.Run(ctx, func(ctx context.Context, t testenv.TB) (err error) {
		result, err = run(ctx, t, o, log.New(os.Stdout, "", log.Ltime))
		return err
	})
	if err != nil {
		fmt.Fprintf(os.Stderr, "chaos: seed %d: %v\n", o.seed, err)
	}
	if result != nil {
		fmt.Println(result)
	}
	if err != nil || !result.clean() {
		return 1
	}
	return 0
}
