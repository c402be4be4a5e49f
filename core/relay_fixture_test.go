package core_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// sink is a destination that records what it accepts, and fails as it is told.
type sink struct {
	traits core.Traits

	mu       sync.Mutex
	fail     func(*core.Message) error
	accepted []*core.Message
	tries    map[string]int
}

func (s *sink) Traits() core.Traits { return s.traits }

func (s *sink) Publish(_ context.Context, batch []*core.Message) []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tries == nil {
		s.tries = map[string]int{}
	}
	outcomes, stopped := make([]error, len(batch)), map[string]error{}
	for i, m := range batch {
		s.tries[m.ID]++
		if outcomes[i] = stopped[m.Key]; outcomes[i] == nil && s.fail != nil {
			outcomes[i] = s.fail(m)
		}
		if outcomes[i] == nil {
			s.accepted = append(s.accepted, m)
		} else if m.Key != "" {
			stopped[m.Key] = outcomes[i]
		}
	}
	return outcomes
}

func (s *sink) failWith(fail func(*core.Message) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail = fail
}

// refuse fails the messages with the given ids.
func (s *sink) refuse(err error, ids ...string) {
	s.failWith(func(m *core.Message) error {
		if slices.Contains(ids, m.ID) {
			return err
		}
		return nil
	})
}

func (s *sink) messages() []*core.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.accepted)
}

func (s *sink) tried(id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tries[id]
}

// ids returns the accepted ids in the order of their first arrival.
func (s *sink) ids() []string {
	ids, seen := []string{}, map[string]bool{}
	for _, m := range s.messages() {
		if !seen[m.ID] {
			ids, seen[m.ID] = append(ids, m.ID), true
		}
	}
	return ids
}

func (s *sink) await(t *testing.T, n int) []string {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(n, " events to arrive"), func() bool { return len(s.ids()) >= n })
	return s.ids()
}

// requireOrder checks that each key's messages first arrived in position order.
func (s *sink) requireOrder(t *testing.T) {
	t.Helper()
	last, seen := map[string]int64{}, map[string]bool{}
	for _, m := range s.messages() {
		if !seen[m.ID] && m.Key != "" {
			require.Greater(t, m.Position, last[m.Key], "%s overtook an event of key %s", m.ID, m.Key)
			last[m.Key], seen[m.ID] = m.Position, true
		}
	}
}

// rig is an outbox with one route, named "main", into a sink.
type rig struct {
	*outboxtest.Outbox
	*sink
	t     *testing.T
	route core.Route
}

func newRig(t *testing.T) *rig { return rigOn(t, outboxtest.New(t)) }

func rigOn(t *testing.T, o *outboxtest.Outbox) *rig {
	s := &sink{}
	return &rig{o, s, t, core.Route{Name: "main", Transport: s, Retry: core.RetryPolicy{Backoff: []time.Duration{time.Hour}}}}
}

func (r *rig) config() core.RelayConfig { return core.RelayConfig{Routes: []core.Route{r.route}} }

func (r *rig) start() (stop func()) { return r.StartRelay(r.config()) }

// named returns events whose keys are their ids' first letters.
func named(ids ...string) []core.Event {
	events := make([]core.Event, len(ids))
	for i, id := range ids {
		events[i] = core.Event{ID: id, Key: id[:1], Type: "Test", Payload: []byte(id)}
	}
	return events
}

func (r *rig) add(ids ...string) { r.Enqueue([]core.Route{r.route}, named(ids...)...) }

// begin enqueues in a transaction that it leaves open.
func (r *rig) begin(ids ...string) pgx.Tx {
	conn, err := pgx.Connect(r.t.Context(), r.URL)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(r.t.Context())
	require.NoError(r.t, err)
	r.addIn(tx, ids...)
	return tx
}

func (r *rig) addIn(tx pgx.Tx, ids ...string) {
	w, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{r.route}})
	require.NoError(r.t, err)
	require.NoError(r.t, w.Enqueue(r.t.Context(), core.Pgx(tx), named(ids...)...))
}

// bulk commits n events with the ids prefix1, prefix2 and so on. key is an SQL
// expression of that number, i.
func (r *rig) bulk(prefix string, n int, key string, payloadBytes int) {
	r.exec(`INSERT INTO postern.outbox (route, id, source, topic, event_type, event_version, content_type, occurred_at, partition_key, payload)
		SELECT $1, $2 || i, 'test', 't', 'Test', 1, 'text/plain', now(), (`+key+`)::text, convert_to(repeat('x', $4), 'UTF8')
		FROM generate_series(1, $3::integer) i`, r.route.Name, prefix, n, payloadBytes)
}

func (r *rig) exec(sql string, args ...any) {
	r.t.Helper()
	_, err := r.Pool.Exec(r.t.Context(), sql, args...)
	require.NoError(r.t, err)
}

func (r *rig) count(from string, args ...any) (n int) {
	r.t.Helper()
	require.NoError(r.t, r.Pool.QueryRow(r.t.Context(), `SELECT count(*) FROM postern.`+from, args...).Scan(&n))
	return n
}

func (r *rig) awaitCount(n int, from string) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprint(n, " rows in ", from), func() bool { return r.count(from) == n })
}

// column returns a column of an event's row in the view, as text.
func (r *rig) column(id, name string) (value string) {
	r.t.Helper()
	require.NoError(r.t, r.Pool.QueryRow(r.t.Context(),
		`SELECT coalesce((`+name+`)::text, 'null') FROM postern.outbox_event WHERE id = $1`, id).Scan(&value))
	return value
}
