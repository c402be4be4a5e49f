package api

import (
	"context"
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
)

func TestSettingThatWouldBeIgnoredIsRefused(t *testing.T) {
	t.Parallel()
	r, brokers := opstest.New(t), testenv.KafkaBrokers(t)
	amqp := testenv.AMQPURL(t)
	amqps := "amqps" + amqp[len("amqp"):]
	redis := "redis://" + testenv.RedisClusterAddrs(t)[0]
	relay := func(keep core.Retention) error {
		return errorOf(core.NewRelay(r.URL, core.RelayConfig{Routes: r.Routes("q"), Retention: keep}))
	}
	consumer := func(cfg inbox.Config) error {
		cfg.Name = "c"
		return errorOf(inbox.New(inbox.Pgx(r.Pool), cfg, inboxtest.Apply))
	}
	producer := func(o kgo.Opt) error {
		return errorOf(kafka.NewTransport(kafka.TransportConfig{Brokers: brokers, Options: []kgo.Opt{o}}))
	}
	source := func(o kgo.Opt) error {
		return errorOf(kafka.NewSource(kafka.SourceConfig{Brokers: brokers, Group: "g", Topics: []string{"t"}, Options: []kgo.Opt{o}}))
	}
	rabbit := func(url string, secure *tls.Config) error {
		return errorOf(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, TLS: secure, Queue: "q"}))
	}
	scoped := ops.Filter{Tenant: "acme", Scopes: []string{"acme/*"}}
	callback := func(context.Context, *kgo.Client, map[string][]int32) {}

	for _, test := range []struct {
		err            error
		names, belongs string
	}{
		{relay(core.Retention{Inbox: time.Hour}), "Retention.Inbox", "inbox.Config"},
		{consumer(inbox.Config{Retention: core.Retention{Outbox: time.Hour}}), "Retention.Outbox", "core.RelayConfig"},
		{consumer(inbox.Config{Retention: core.Retention{Workflow: time.Hour}}), "Retention.Workflow", "core.RelayConfig"},
		{consumer(inbox.Config{GapTimeout: time.Hour}), "GapTimeout", "HoldEarly"},
		{errorOf(r.Client.List(t.Context(), scoped, ops.Page{})), "Filter.Scopes", "Erase"},
		{errorOf(r.Client.Replay(t.Context(), ops.Change{Filter: scoped, Audit: opstest.Audit})), "Filter.Scopes", "Erase"},
		{producer(kgo.ProducerLinger(10 * time.Millisecond)), "ProducerLinger", "the relay"},
		{producer(kgo.MaxBufferedRecords(10)), "MaxBufferedRecords", "RelayConfig.MaxBufferBytes"},
		{producer(kgo.MaxBufferedBytes(1 << 30)), "MaxBufferedBytes", "RelayConfig.MaxBufferBytes"},
		{producer(kgo.FetchMaxWait(time.Second)), "index 0", "SourceConfig.Options"},
		{source(kgo.RecordRetries(1)), "index 0", "TransportConfig.Options"},
		{source(kgo.OnPartitionsRevoked(callback)), "OnPartitionsRevoked", "OnPartitionsAssigned"},
		{source(kgo.OnPartitionsLost(callback)), "OnPartitionsLost", "OnPartitionsAssigned"},
		{source(kgo.WithContext(t.Context())), "WithContext", "Consumer.Run"},
		{rabbit(amqp+"?exchange=events", nil), "exchange", "a transport's URL"},
		{rabbit(amqp+"#heartbeat=5", nil), `"#"`, `"?"`},
		{rabbit(amqp+"?server_name_indication=x", nil), "TLS", "amqps://"},
		{rabbit(amqps+"?cacertfile=ca.pem", new(tls.Config)), "cacertfile", "in TLS"},
		{rabbit(amqps+"?certfile=me.pem", nil), "certfile", "keyfile"},
		{errorOf(webhook.NewTransport(webhook.TransportConfig{URL: "http://127.0.0.1/#secret=x"})), `"#"`, "Secret"},
		{errorOf(cache.Open(redis + "/3?cluster=true")), "database", "Cluster"},
		{errorOf(cache.Open(redis + "?cluster=true&master_name=m")), "cluster", "Sentinel"},
	} {
		assert.ErrorContains(t, test.err, test.names)
		assert.ErrorContains(t, test.err, test.belongs)
	}

	assert.NoError(t, relay(core.Retention{Outbox: time.Hour, Workflow: time.Hour}))
	assert.NoError(t, consumer(inbox.Config{Retention: core.Retention{Inbox: time.Hour}, HoldEarly: true, GapTimeout: time.Hour}))
	assert.NoError(t, source(kgo.OnPartitionsAssigned(callback)))
}
