package rabbitmq_test

import (
	"log/slog"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/rabbitmq"
)

func TestMain(m *testing.M) {
	testenv.RunRole(inboxtest.Roles(openGroup))
	os.Exit(m.Run())
}

// An address is a broker's URL and an exchange, with a space between.
func openGroup(address, group string) (inbox.Source, error) {
	url, exchange, _ := strings.Cut(address, " ")
	return rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, Queue: exchange + group, Logger: slog.New(slog.DiscardHandler)})
}

func TestInboxPromises(t *testing.T) {
	t.Parallel()
	inboxtest.Run(t, inboxtest.Broker{Create: createGroups, Publish: publishBare, Open: openGroup})
}

func createGroups(t *testing.T, groups ...string) string {
	p := newPlace(t, testenv.AMQPURL(t)).withExchange()
	for _, group := range groups {
		queue := p.name + group
		_, err := p.channel().QueueDeclare(queue, true, false, false, false, amqp.Table{
			"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": 1 << 30,
		})
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = p.channel().QueueDelete(queue, false, false, false) })
		require.NoError(t, p.channel().QueueBind(queue, "#", p.name, false, nil))
	}
	return p.url + " " + p.name
}

func publishBare(t *testing.T, address string, messages ...inbox.Message) {
	p := &place{t: t}
	p.url, p.name, _ = strings.Cut(address, " ")
	all := make([]amqp.Publishing, len(messages))
	for i, m := range messages {
		all[i] = amqp.Publishing{Body: m.Body, Headers: amqp.Table{}}
		if m.Key != "" { // AMQP has no key of its own.
			all[i].Headers["cloudEvents_partitionkey"] = m.Key
		}
		for _, h := range m.Headers {
			all[i].Headers[h.Name] = h.Value
		}
	}
	p.put(all...)
	require.NoError(t, p.conn.Close())
}
