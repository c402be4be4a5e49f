package rabbitmq_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/rabbitmq"
)

// ledger is a running consumer whose effect is a row for each event.
type ledger struct {
	t   *testing.T
	url string
}

func newLedger(t *testing.T, cfg rabbitmq.SourceConfig) *ledger {
	return ledgerAt(t, outboxtest.New(t), cfg)
}

func ledgerAt(t *testing.T, o *outboxtest.Outbox, cfg rabbitmq.SourceConfig) *ledger {
	testenv.Exec(t, o.URL, "CREATE TABLE effect (n serial, id text, payload bytea)")
	consumer, err := inbox.New(inbox.Pgx(o.Pool), inbox.Config{Name: "ledger", Workers: 3, Logger: testenv.Logger(t)},
		func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, "INSERT INTO effect (id, payload) VALUES ($1, $2)", e.ID, e.Payload)
			return err
		})
	require.NoError(t, err)
	source := newSource(t, cfg)
	testenv.Background(t, func(ctx context.Context) error { return consumer.Run(ctx, source) })
	return &ledger{t, o.URL}
}

// wait returns the ids in the order of their effects, once there are n.
func (l *ledger) wait(n int) (ids []string) {
	testenv.Eventually(l.t, "the effects", func() bool {
		ids = testenv.Value[[]string](l.t, l.url, "SELECT ARRAY(SELECT id FROM effect ORDER BY n)")
		return len(ids) >= n
	})
	return ids
}

func TestMessageWithNoTypeIsDead(t *testing.T) {
	t.Parallel()
	o, p := outboxtest.New(t), newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	p.putIDs("1")
	var mux contract.Mux[pgx.Tx]
	consumer, err := inbox.New(inbox.Pgx(o.Pool), inbox.Config{Name: "typed", Logger: testenv.Logger(t)}, mux.Dispatch)
	require.NoError(t, err)
	source := newSource(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name})
	testenv.Background(t, func(ctx context.Context) error { return consumer.Run(ctx, source) })

	testenv.Eventually(t, "an outcome", func() bool { return testenv.Value[bool](t, o.URL, "SELECT EXISTS (SELECT FROM postern.inbox_event)") })
	assert.Equal(t, "DEAD no_type", testenv.Value[string](t, o.URL,
		"SELECT concat_ws(' ', e.status, p.last_error_code) FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id)"))
}
