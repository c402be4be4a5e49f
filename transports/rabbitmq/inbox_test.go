package rabbitmq_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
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
	background(t, func(ctx context.Context) error { return consumer.Run(ctx, source) })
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

func TestMessagesOfOtherProducersAreDeduplicated(t *testing.T) {
	t.Parallel()
	const payload = `{"n":1}`
	e := event.New()
	e.SetID("cloud")
	e.SetSource("/shop")
	e.SetType("Placed")
	require.NoError(t, e.SetData("application/json", json.RawMessage(payload)))
	structured, err := json.Marshal(e)
	require.NoError(t, err)
	// The SDK's own AMQP protocol is 1.0, so its attributes are copied here.
	binary := func(prefix string) amqp.Publishing {
		headers := amqp.Table{}
		for _, attribute := range spec.WithPrefix(prefix).Version("1.0").Attributes() {
			if value := attribute.Get(e.Context); value != nil {
				headers[attribute.PrefixedName()] = value
			}
		}
		return amqp.Publishing{Headers: headers, Body: e.Data()}
	}
	bare := amqp.Publishing{MessageId: "bare", Body: []byte(payload)}

	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	p.put(bare, bare, bare, binary("cloudEvents_"), binary("cloudEvents:"),
		amqp.Publishing{MessageId: "other", ContentType: event.ApplicationCloudEventsJSON, Body: structured})
	l := newLedger(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name})

	testenv.Eventually(t, "the duplicates", func() bool {
		return testenv.Value[bool](t, l.url, "SELECT count(*) = 2 FROM postern.inbox_event WHERE duplicate_count = 2")
	})
	assert.ElementsMatch(t, []string{"bare", "cloud"}, l.wait(2))
	assert.True(t, testenv.Value[bool](t, l.url, "SELECT bool_and(payload = $1) FROM effect", []byte(payload)))
}

func TestMessageWithNoTypeIsDead(t *testing.T) {
	t.Parallel()
	o, p := outboxtest.New(t), newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	p.putIDs("1")
	var mux contract.Mux[pgx.Tx]
	consumer, err := inbox.New(inbox.Pgx(o.Pool), inbox.Config{Name: "typed", Logger: testenv.Logger(t)}, mux.Dispatch)
	require.NoError(t, err)
	source := newSource(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name})
	background(t, func(ctx context.Context) error { return consumer.Run(ctx, source) })

	testenv.Eventually(t, "an outcome", func() bool { return testenv.Value[bool](t, o.URL, "SELECT EXISTS (SELECT FROM postern.inbox_event)") })
	assert.Equal(t, "DEAD no_type", testenv.Value[string](t, o.URL,
		"SELECT concat_ws(' ', e.status, p.last_error_code) FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id)"))
}
