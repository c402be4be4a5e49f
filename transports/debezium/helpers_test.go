package debezium_test

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/connecttest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/debezium"
	"github.com/postern/postern/transports/kafka"
)

// The name is one that SQL, format strings and slot names each need escaped.
const routeName = "Quote's 100% $$ é"

var change = debezium.Change{Route: routeName, Actor: "test", Reason: "test"}

// fixture is an outbox with a route that can be handed over.
type fixture struct {
	*outboxtest.Outbox
	t      *testing.T
	topic  *kafkatest.Topic
	routes []core.Route
	admin  *debezium.Admin
}

// newDatabase makes a database on a private server. On the shared one, making a
// slot would wait for other tests' open transactions.
func newDatabase(t *testing.T, server *testenv.Postgres) string {
	name := testenv.Name("cdc")
	testenv.Exec(t, server.URL, "CREATE DATABASE "+name)
	u, err := url.Parse(server.URL)
	require.NoError(t, err)
	u.Path = name
	return u.String()
}

func newFixture(t *testing.T, server *testenv.Postgres, topicSettings ...string) *fixture {
	f := &fixture{
		Outbox: outboxtest.At(t, newDatabase(t, server)), t: t,
		topic: kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 3, topicSettings...),
	}
	f.connect(f.URL, "")
	return f
}

// connect points the fixture's transport and admin at a database.
func (f *fixture) connect(databaseURL, schema string) {
	transport, err := debezium.NewTransport(databaseURL, debezium.TransportConfig{Schema: schema, Kafka: kafka.TransportConfig{Brokers: f.topic.Brokers}})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { transport.Close() })
	f.routes = []core.Route{transport.Route(core.Route{Name: routeName, Topic: f.topic.Name})}
	f.admin, err = debezium.NewAdmin(databaseURL, schema)
	require.NoError(f.t, err)
	f.t.Cleanup(f.admin.Close)
}

func (f *fixture) patient() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), testenv.Patience)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) enqueue(key string) string {
	return f.Enqueue(f.routes, core.Event{Type: "Tested", Key: key})[0]
}

func (f *fixture) relay() (stop func()) { return f.StartRelay(core.RelayConfig{Routes: f.routes}) }

// handOver delivers one event, whose id it returns, and starts a hand-over. It
// leaves no relay running, and a transport that has not seen the route as its own.
func (f *fixture) handOver() (delivered string, h debezium.Handover) {
	delivered = f.enqueue("first")
	stop := f.relay()
	h, err := f.admin.Start(f.patient(), change)
	require.NoError(f.t, err)
	stop()
	f.connect(f.URL, "")
	return delivered, h
}

func (f *fixture) handover() debezium.Handover {
	list, err := f.admin.Handovers(f.t.Context())
	require.NoError(f.t, err)
	require.Len(f.t, list, 1)
	return list[0]
}

// awaitUnread waits until the relay reports that no connector reads the slot.
func (f *fixture) awaitUnread() {
	testenv.Eventually(f.t, "the relay to miss the connector", func() bool {
		return testenv.Value[bool](f.t, f.URL, `SELECT EXISTS (SELECT FROM postern.outbox_route WHERE outage LIKE '%no connector is reading%')`)
	})
}

// awaitConfirmed waits until all that has been committed so far is published.
func (f *fixture) awaitConfirmed() {
	last := testenv.Value[int64](f.t, f.URL, `SELECT max(position) FROM postern.outbox`)
	testenv.Eventually(f.t, "the slot to confirm the backlog", func() bool {
		var waiting bool
		require.NoError(f.t, f.Pool.QueryRow(f.t.Context(),
			`SELECT EXISTS (SELECT FROM postern.outbox_event WHERE position <= $1 AND status <> 'PUBLISHED')`, last).Scan(&waiting))
		return !waiting
	})
}

// startConnector posts the route's connector as it is given.
func (f *fixture) startConnector(connect *testenv.Connect, settings map[string]string) (name string) {
	connector, err := f.admin.Connector(f.t.Context(), routeName, settings)
	require.NoError(f.t, err)
	connecttest.Create(f.t, connect, connector)
	return connector.Name
}

func awaitLog(t *testing.T, connect *testenv.Connect, text string) {
	testenv.Eventually(t, "Connect to log "+text, func() bool { return strings.Contains(connect.Log(), text) })
}
