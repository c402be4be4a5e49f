package customtransport

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/transporttest"
)

func TestStreams(t *testing.T) {
	transporttest.Run(t, func(t *testing.T) transporttest.Destination {
		network, url := proxy.ForURL(t, testenv.RedisURL(t))
		client, stream, notAStream := open(t, url)
		return transporttest.Destination{
			Transport:       Streams{Client: client},
			Topic:           stream,
			AttributePrefix: "ce_",
			Received:        func() []transporttest.Delivery { return read(t, client, stream) },
			Interrupt:       func() (restore func()) { network.Cut(); return network.Restore },
			Stall:           func() (restore func()) { network.BlackHole(); return network.Restore },
			Refuse: map[core.FailureKind]func(*core.Message){
				core.KindUnavailable: func(m *core.Message) { m.Topic = notAStream },
			},
		}
	})
}

func open(t *testing.T, url string) (client *redis.Client, stream, notAStream string) {
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	options.ContextTimeoutEnabled = true
	client, stream, notAStream = redis.NewClient(options), testenv.Name("stream"), testenv.Name("string")
	t.Cleanup(func() {
		client.Del(context.WithoutCancel(t.Context()), stream, notAStream)
		client.Close()
	})
	require.NoError(t, client.Set(t.Context(), notAStream, "", 0).Err())
	return client, stream, notAStream
}

func read(t *testing.T, client *redis.Client, stream string) []transporttest.Delivery {
	entries, err := client.XRange(t.Context(), stream, "-", "+").Result()
	require.NoError(t, err)
	deliveries := make([]transporttest.Delivery, len(entries))
	for i, entry := range entries {
		fields := map[string]string{}
		for name, value := range entry.Values {
			fields[strings.TrimPrefix(name, "header_")] = value.(string)
		}
		deliveries[i] = transporttest.Delivery{
			ID: fields["ce_id"], Payload: []byte(fields["data"]), ContentType: fields["content-type"], Headers: fields,
		}
	}
	return deliveries
}
