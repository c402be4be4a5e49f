package watermill_test

import (
	"database/sql"
	"encoding/json"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/transports/watermill"
)

var byteaSchema = wmsql.DefaultPostgreSQLSchema{GeneratePayloadType: func(string) string { return "BYTEA" }}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// migrated also gives the database a table for handlers' effects.
func migrated(t *testing.T, url string) string {
	must(migrations.Up(t.Context(), url, ""))
	testenv.Exec(t, url, `CREATE TABLE effect (n serial, id text)`)
	return url
}

func column(t *testing.T, url, query string) (values []string) {
	list := testenv.Value[string](t, url, `SELECT to_json(ARRAY(`+query+`))::text`)
	require.NoError(t, json.Unmarshal([]byte(list), &values))
	return values
}

func waitFor(t *testing.T, url, condition string) {
	testenv.Eventually(t, condition, func() bool { return testenv.Value[bool](t, url, `SELECT coalesce((`+condition+`), false)`) })
}

func newMessage(uuid, payload string, metadata ...string) *message.Message {
	msg := message.NewMessage(uuid, []byte(payload))
	for i := 0; i < len(metadata); i += 2 {
		msg.Metadata[metadata[i]] = metadata[i+1]
	}
	return msg
}

func newOutbox(routes ...core.Route) *watermill.Outbox {
	if len(routes) == 0 {
		routes = []core.Route{{Name: "out"}}
	}
	return must(watermill.NewOutbox(watermill.OutboxConfig{Writer: core.WriterConfig{Source: "shop", Routes: routes}}))
}

func sqlPublisher(db wmsql.ContextExecutor, schema wmsql.SchemaAdapter) message.Publisher {
	return must(wmsql.NewPublisher(db, wmsql.PublisherConfig{SchemaAdapter: schema}, nil))
}

// sqlSubscriber creates the topic's tables.
func sqlSubscriber(t *testing.T, db *sql.DB, schema wmsql.SchemaAdapter, topic string) message.Subscriber {
	s := must(wmsql.NewSubscriber(db, wmsql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval: 10 * time.Millisecond, RetryInterval: 10 * time.Millisecond, ResendInterval: time.Millisecond,
	}, nil))
	t.Cleanup(func() { s.Close() })
	require.NoError(t, s.SubscribeInitialize(topic))
	return s
}

// publisherFunc injects faults.
type publisherFunc func(msg *message.Message) error

func (f publisherFunc) Publish(_ string, messages ...*message.Message) error {
	if len(messages) != 1 {
		panic("more than one message in a call")
	}
	return f(messages[0])
}

func (publisherFunc) Close() error { return nil }
