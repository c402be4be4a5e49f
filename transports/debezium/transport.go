package debezium

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/transports/kafka"
)

// routeTimeout outlasts two of Kafka Connect's default offset flushes.
const routeTimeout = 3 * time.Minute

// TransportConfig configures a [Transport].
type TransportConfig struct {
	// Kafka is the cluster that the connector writes to. The relay sends there
	// itself before and after a hand-over, and for replays.
	Kafka kafka.TransportConfig
	// Schema holds Postern's tables. The default is "postern".
	Schema string
}

// Transport is a [core.Transport] for Kafka routes that may be handed to Debezium.
// It follows each hand-over in the database, so the relay needs no restart.
type Transport struct {
	producer *kafka.Transport
	slots    *outboxdb.Slots

	mu       sync.Mutex
	watchers map[string]*watcher
}

// NewTransport returns a Transport for the outbox in the given database. It does not
// connect, and will use two connections at most.
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func NewTransport[D pg.Database](database D, cfg TransportConfig) (*Transport, error) {
	conn, connErr := pg.NewConfig(database)
	schema, err := pg.ParseSchema(cfg.Schema)
	if cfg.Kafka.SaramaPartitioning {
		err = errors.New("Kafka.SaramaPartitioning is set, but Debezium hashes keys as the Java client does")
	}
	if err := cmp.Or(connErr, err); err != nil {
		return nil, fmt.Errorf("debezium: Config: %w", err)
	}
	producer, err := kafka.NewTransport(cfg.Kafka)
	if err != nil {
		return nil, fmt.Errorf("debezium: %w", err)
	}
	return &Transport{producer: producer, slots: outboxdb.OpenSlots(conn, schema), watchers: map[string]*watcher{}}, nil
}

// Route returns r with t as its transport. Its Timeout defaults to 3 minutes,
// because a slot moves only when Connect flushes offsets: by default, each minute.
func (t *Transport) Route(r core.Route) core.Route {
	r.Transport, r.Timeout = t, cmp.Or(r.Timeout, routeTimeout)
	return r
}

// Traits are those of the Kafka producer, but a route that is handed over has one lane.
func (t *Transport) Traits() core.Traits {
	traits := t.producer.Traits()
	traits.Follows, traits.Lane = true, t.lane
	return traits
}

// lane keeps calls in the log's order while the connector sends. If lanes took turns, each
// call would mix new events with the confirmed backlog, and so wait for the next flush.
func (t *Transport) lane(m *core.Message) string {
	if t.watcher(m.Route).handedOver.Load() {
		return "debezium"
	}
	return ""
}

// Close closes the connections. Call it after the relay has stopped.
func (t *Transport) Close() error {
	t.slots.Close()
	return t.producer.Close()
}

// Publish implements [core.Transport].
func (t *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	ours := needsRelay(batch)
	var requeued, logged []*core.Message
	for _, m := range batch {
		if ours(m) {
			requeued = append(requeued, m)
		} else {
			logged = append(logged, m)
		}
	}
	if len(requeued) == 0 {
		return t.publishLogged(ctx, batch)
	}
	sent, confirmed := t.producer.Publish(ctx, requeued), t.publishLogged(ctx, logged)
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		if ours(m) {
			outcomes[i], sent = sent[0], sent[1:]
		} else {
			outcomes[i], confirmed = confirmed[0], confirmed[1:]
		}
	}
	return outcomes
}

// needsRelay returns a test for the messages that the relay must send itself. The
// connector knows nothing of a replayed or parked message. Its key's other
// messages go with it, which keeps them in order.
func needsRelay(batch []*core.Message) func(*core.Message) bool {
	keys := map[string]bool{}
	for _, m := range batch {
		if m.Requeued && m.Key != "" {
			keys[m.Key] = true
		}
	}
	return func(m *core.Message) bool { return m.Requeued || keys[m.Key] }
}

// publishLogged leaves messages to the connector, if the route has one.
func (t *Transport) publishLogged(ctx context.Context, batch []*core.Message) []error {
	if len(batch) == 0 {
		return nil
	}
	positions := make([]int64, len(batch))
	for i, m := range batch {
		positions[i] = m.Position
	}
	unconfirmed, err := t.watcher(batch[0].Route).await(ctx, positions)
	if errors.Is(err, errNotHandedOver) {
		return t.producer.Publish(ctx, batch)
	}
	return failAt(batch, unconfirmed, err)
}

// failAt fails the messages at the given positions, and their keys' later ones.
func failAt(batch []*core.Message, positions []int64, cause error) []error {
	outcomes := make([]error, len(batch))
	if cause == nil {
		return outcomes
	}
	failure := &core.Failure{Kind: core.KindUnavailable, Code: "debezium_unconfirmed", Err: fmt.Errorf("debezium: %w", cause)}
	slices.Sort(positions)
	failedKeys := map[string]bool{}
	for i, m := range batch {
		if _, listed := slices.BinarySearch(positions, m.Position); listed || failedKeys[m.Key] {
			outcomes[i], failedKeys[m.Key] = failure, m.Key != ""
		}
	}
	return outcomes
}

func (t *Transport) watcher(route string) *watcher {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watchers[route] == nil {
		t.watchers[route] = &watcher{slots: t.slots, route: route, turn: semaphore.NewWeighted(1)}
	}
	return t.watchers[route]
}
