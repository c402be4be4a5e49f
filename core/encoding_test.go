package core_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// keyLog accepts every message but "first", and notes each as its id and key.
type keyLog struct {
	mu   sync.Mutex
	sent []string
}

func (l *keyLog) Publish(_ context.Context, batch []*core.Message) []error {
	l.mu.Lock()
	defer l.mu.Unlock()
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		if m.ID == "first" {
			outcomes[i] = core.Permanent(errors.New("拒否\u2028"))
			break
		}
		l.sent = append(l.sent, m.ID+" "+m.Key)
	}
	return outcomes
}

// holdsThenReleases expects "first" to hold the events that more enqueues, over a
// restart, until it is discarded.
func holdsThenReleases(t *testing.T, o *outboxtest.Outbox, relayURL string, more func(), want ...string) {
	var log keyLog
	cfg := core.RelayConfig{Routes: []core.Route{{Name: "r", Transport: &log}}}
	_, stop := outboxtest.StartRelay(t, relayURL, cfg)
	o.WaitStatus("first", "DEAD")
	stop()
	more()
	outboxtest.StartRelay(t, relayURL, cfg)
	o.WaitStatus("last", "HELD")
	o.Request("discard", "first")
	o.WaitStatus("last", "PUBLISHED")
	log.mu.Lock()
	defer log.mu.Unlock()
	assert.Equal(t, want, slices.Clone(log.sent))
}

func TestLatin1KeyIsOneKeyAndUTF8OnTheWire(t *testing.T) {
	t.Parallel()
	for _, pooled := range []bool{false, true} {
		// The pool, like any of pgx's here, declares LATIN1.
		o := outboxtest.At(t, testenv.EncodedDatabase(t, "LATIN1"))
		url, routes := o.URL, []core.Route{{Name: "r"}}
		if pooled {
			url = testenv.ViaPgBouncer(t, url)
		}
		testenv.Exec(t, o.URL, `SELECT postern.enqueue('r', 'r', 'T', '', id => 'first', partition_key => U&'m\00FCller')`)
		holdsThenReleases(t, o, url, func() {
			event := func(id string) core.Event { return core.Event{ID: id, Type: "T", Key: "müller"} }
			o.Enqueue(routes, event("one"))
			o.Enqueue(routes, event("two"), event("last"))
		}, "one müller", "two müller", "last müller")

		// Read as LATIN1, this type ends in a no-break space, and the id is too long.
		testenv.Exec(t, o.URL, `SELECT postern.enqueue('other', 'r', $1, '', id => repeat($2, 127))`, "voilà", "ü")
		_, err := o.Pool.Exec(t.Context(), `SELECT postern.enqueue('r', 'r', 'T', '', id => repeat(U&'\00FC', 128))`)
		require.ErrorContains(t, err, "id is 256 bytes")
		_, err = o.Pool.Exec(t.Context(), `SELECT postern.enqueue('r', 'r', 'T', '', id => $1)`, "日本")
		require.ErrorContains(t, err, "22P05")
	}
}

func TestBytesThatAreNotUTF8StopNoRelay(t *testing.T) {
	t.Parallel()
	for _, pooled := range []bool{false, true} {
		o := outboxtest.At(t, testenv.EncodedDatabase(t, "SQL_ASCII"))
		url := o.URL
		if pooled {
			url = testenv.ViaPgBouncer(t, url)
		}
		_, err := o.Pool.Exec(t.Context(), `SELECT postern.enqueue('r', 'r', 'T', '', partition_key => E'm\xFCller')`)
		require.ErrorContains(t, err, "22021")
		stored := func(id string) {
			testenv.Exec(t, o.URL, `INSERT INTO postern.outbox (route, id, source, topic, event_type, event_version, content_type, occurred_at, payload, partition_key)
				VALUES ('r', $1, 's', 'r', 'T', 1, 'text/plain', now(), '', E'm\xFCller')`, id)
		}
		stored("first")
		holdsThenReleases(t, o, url, func() { stored("last") }, "last m\xfcller")
	}
}

func TestLatin1TextOfFormat1IsMended(t *testing.T) {
	t.Parallel()
	url := testenv.EncodedDatabase(t, "LATIN1")
	scripts, err := migrations.Scripts("")
	require.NoError(t, err)
	for _, s := range scripts[:8] {
		testenv.Exec(t, url, s.SQL)
	}
	testenv.Exec(t, url, `SELECT postern.enqueue('r', 'r', 'T', '', id => id, partition_key => key, tenant_id => key)
		FROM (VALUES ('first', $1::text), ('foreign', $2::text)) v (id, key)`, "müller", "日本")
	testenv.Exec(t, url, `INSERT INTO postern.outbox_parked (position, route, partition_key, status, line)
		SELECT position, route, partition_key, 'DEAD', 1 FROM postern.outbox WHERE id = 'first';
		INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line) VALUES ('r', 1, 1, now(), 1, 1)`)
	_, err = migrations.Up(t.Context(), url, "")
	require.ErrorContains(t, err, "position 2 has text that LATIN1 cannot hold")
	testenv.Exec(t, url, `UPDATE postern.outbox_checkpoint SET high_water = 2`)

	o := outboxtest.At(t, url)
	_, err = o.Pool.Exec(t.Context(), `INSERT INTO postern.outbox_checkpoint SELECT * FROM postern.outbox_checkpoint`)
	require.ErrorContains(t, err, "upgrade the relay")
	holdsThenReleases(t, o, url, func() {
		o.Enqueue([]core.Route{{Name: "r"}}, core.Event{ID: "last", Type: "T", Key: "müller"})
	}, "last müller")
	assert.Zero(t, testenv.Value[int](t, url, `SELECT count(*) FROM postern.outbox_tally`))
}
