package kafka_test

import (
	"context"
	"crypto/rand"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/kafka"
)

func newProducer(t testing.TB, brokers []string, options ...kgo.Opt) *kafka.Transport {
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: brokers, Options: options})
	require.NoError(t, err)
	t.Cleanup(func() { producer.Close() })
	return producer
}

// newFake starts a broker whose answers a test can choose.
func newFake(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, options...)...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// through dials the proxy, whatever address the broker advertises.
func through(p *proxy.Proxy) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, p.Addr)
	})
}

// messages returns a message for each id. An id's first letter is its key.
func messages(topic string, ids ...string) []*core.Message {
	batch := make([]*core.Message, len(ids))
	for i, id := range ids {
		batch[i] = &core.Message{
			Route: "route", Topic: topic,
			Event: core.Event{ID: id, Source: "test", Type: "Tested", Key: id[:1], Payload: []byte("{}")},
		}
	}
	return batch
}

func publish(t testing.TB, producer *kafka.Transport, batch []*core.Message) []error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	outcomes := producer.Publish(ctx, batch)
	require.NoError(t, ctx.Err())
	return outcomes
}

// codes returns each outcome's code, or "" for an acknowledgement.
func codes(outcomes []error) []string {
	all := make([]string, len(outcomes))
	for i, err := range outcomes {
		if err != nil {
			all[i] = core.Classify(err).Code
		}
	}
	return all
}

// noise returns bytes that do not compress.
func noise(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
