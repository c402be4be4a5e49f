package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	writerRole   = "writer"
	relayRole    = "relay"
	consumerRole = "consumer"

	listeningOn   = "listening on "
	webhookSecret = "whsec_Y2hhb3MtY2hhb3MtY2hhb3MtY2hhb3MtY2hhb3M="

	// Retention is short so that it deletes all through a run. A client repeats
	// its command within keepCommands; a broker may repeat an event at any time.
	keepOutbox   = 10 * time.Second
	keepInbox    = time.Minute
	keepCommands = 6 * time.Minute
)

var (
	roles = testenv.Roles{writerRole: play(runWriter), relayRole: play(runRelay), consumerRole: play(runConsumer)}

	quickRetry = core.RetryPolicy{Backoff: []time.Duration{100 * time.Millisecond, 500 * time.Millisecond}}
)

// settings are what a child process is told.
type settings struct {
	Name string
	Seed uint64
	// Life counts the starts of this process.
	Life int
	Rate float64

	Database string
	Pooled   bool

	Kafka, Topic, AMQP, Queue, Redis, Webhook string
}

// child is a writer, relay or consumer from the inside.
type child struct {
	settings
	*traps
	log *slog.Logger
	mux *http.ServeMux
}

func play(role func(context.Context, *child) error) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		c := &child{traps: newTraps(), mux: http.NewServeMux()}
		if err := json.Unmarshal([]byte(args[0]), &c.settings); err != nil {
			return err
		}
		c.log = slog.New(slog.NewTextHandler(os.Stderr, nil)).With("process", c.Name)
		c.mux.Handle("/trap/{point}/{action}", c.traps)
		c.mux.HandleFunc("/vitals", serveVitals)
		fmt.Println(listeningOn + httptest.NewServer(c.mux).Listener.Addr().String())
		return role(ctx, c)
	}
}

func (c *child) pool(ctx context.Context, size int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(c.Database)
	if err != nil {
		return nil, err
	}
	config.MaxConns, config.ConnConfig.ConnectTimeout = size, 5*time.Second
	if c.Pooled {
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	return pgxpool.NewWithConfig(ctx, config)
}

// kafkaLink keeps a client on its link, whatever address the broker advertises.
func (c *child) kafkaLink() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, c.Kafka)
	})
}
