// Command demo accepts quotes while its broker and its relay are interrupted,
// then checks that each committed event took effect once and in order.
//
// Run it with "make demo". It works in a schema of its own in the database at
// POSTERN_TEST_DATABASE_URL, and drops the schema at the end. Without that variable
// it makes a server with the initdb on the PATH.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/pg/throwaway"
	"github.com/postern/postern/migrations"
)

const (
	topic   = "cpq.quote.events.v1"
	quotes  = 200
	writers = 8
	workers = 8
)

// demo is what the parts of a run share.
type demo struct {
	url, schema  string
	transactions int64
	pool         *pgxpool.Pool
	broker       *broker
	logger       *slog.Logger

	begun, committed, rolledBack atomic.Int64
	// loseAck asks the relay to stop between Kafka's acknowledgement and its own record of it.
	loseAck atomic.Bool
}

func main() {
	transactions := flag.Int64("transactions", 20_000, "how many transactions to run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	url, err := throwaway.Server()
	if err == nil {
		err = run(ctx, url, *transactions, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, transactions int64, out io.Writer) (err error) {
	if transactions < 100 {
		return errors.New("-transactions must be at least 100")
	}
	d := &demo{
		url: url, schema: "demo_" + strings.ToLower(rand.Text()[:8]), transactions: transactions,
		// The faults are deliberate, and the story below tells of them.
		logger: slog.New(slog.DiscardHandler),
	}
	if d.pool, err = connect(ctx, url, d.schema); err != nil {
		return err
	}
	defer d.pool.Close()
	defer func() {
		_, dropErr := d.pool.Exec(context.WithoutCancel(ctx), "DROP SCHEMA IF EXISTS "+d.schema+" CASCADE")
		err = errors.Join(err, dropErr)
	}()
	if _, err := migrations.Up(ctx, url, d.schema); err != nil {
		return err
	}
	if _, err := d.pool.Exec(ctx, tablesSQL); err != nil {
		return err
	}
	if d.broker, err = newBroker(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.broker.remove()) }()

	fmt.Fprintf(out, "%d writers run %d transactions on %d quotes, and roll back one in ten.\n\n", writers, transactions, quotes)
	start := time.Now()
	if err := d.play(ctx, out); err != nil {
		return err
	}
	result, err := d.check(ctx, time.Since(start))
	if err != nil {
		return err
	}
	return result.report(out)
}

// play runs the relay and the consumer for as long as the story lasts.
func (d *demo) play(ctx context.Context, out io.Writer) error {
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() error { return d.relay(running) })
	group.Go(func() error { return d.consume(running) })
	group.Go(func() error {
		defer stop()
		return d.tell(ctx, out)
	})
	return group.Wait()
}

func connect(ctx context.Context, url, schema string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = writers + workers + 2
	config.ConnConfig.RuntimeParams["search_path"] = schema
	return pgxpool.NewWithConfig(ctx, config)
}
