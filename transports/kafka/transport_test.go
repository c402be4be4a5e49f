package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/transporttest"
)

func TestProducerConforms(t *testing.T) {
	t.Parallel()
	brokers := testenv.KafkaBrokers(t)
	transporttest.Run(t, func(t *testing.T) transporttest.Destination {
		topic := kafkatest.NewTopic(t, brokers, 2, "max.message.bytes", "200000")
		network := proxy.Start(t, brokers[0])
		return transporttest.Destination{
			Transport: newProducer(t, brokers, through(network)), Topic: topic.Name, AttributePrefix: "ce_",
			Received: func() (all []transporttest.Delivery) {
				for _, r := range topic.Records() {
					h := kafkatest.Headers(r)
					all = append(all, transporttest.Delivery{ID: h["ce_id"], Payload: r.Value, ContentType: h["content-type"], Headers: h})
				}
				return all
			},
			Refuse: map[core.FailureKind]func(*core.Message){
				core.KindPermanent:   func(m *core.Message) { m.Payload = noise(300_000) },
				core.KindUnavailable: func(m *core.Message) { m.Topic = "missing" + topic.Name },
			},
			Interrupt: func() func() { network.Cut(); return network.Restore },
			Stall:     func() func() { network.BlackHole(); return network.Restore },
		}
	})
}

func TestBrokerErrorsAreClassed(t *testing.T) {
	t.Parallel()
	for answer, want := range map[*kerr.Error]core.FailureKind{
		kerr.MessageTooLarge:              core.KindPermanent,
		kerr.RecordListTooLarge:           core.KindPermanent,
		kerr.InvalidRecord:                core.KindPermanent,
		kerr.InvalidTimestamp:             core.KindUnavailable,
		kerr.NotEnoughReplicas:            core.KindUnavailable,
		kerr.NotEnoughReplicasAfterAppend: core.KindUnavailable,
		kerr.RequestTimedOut:              core.KindUnavailable,
		kerr.KafkaStorageError:            core.KindUnavailable,
		kerr.TopicAuthorizationFailed:     core.KindUnavailable,
		kerr.ClusterAuthorizationFailed:   core.KindUnavailable,
		kerr.CorruptMessage:               core.KindPlain,
		kerr.UnknownServerError:           core.KindPlain,
	} {
		t.Run(answer.Message, func(t *testing.T) {
			t.Parallel()
			cluster := newFake(t, kfake.SeedTopics(1, "events"))
			producer := newProducer(t, cluster.ListenAddrs(), kgo.RecordRetries(1))
			fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: answer, Count: -1})

			for _, err := range publish(t, producer, messages("events", "a1", "b1")) {
				require.Error(t, err)
				assert.Equal(t, want, core.Classify(err).Kind, err)
			}
			fault.Remove()
			require.NoError(t, errors.Join(publish(t, producer, messages("events", "a1", "b1"))...))
		})
	}
}

func TestRefusedProducerIDIsAskedForAgain(t *testing.T) {
	t.Parallel()
	cluster := newFake(t, kfake.SeedTopics(1, "events"))
	producer := newProducer(t, cluster.ListenAddrs())
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed})

	require.Equal(t, []string{"kafka_cluster_authorization_failed"}, codes(publish(t, producer, messages("events", "a1"))))
	require.NoError(t, publish(t, producer, messages("events", "a1"))[0])
}

func TestMissingTopicIsUnavailable(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	producer, missing := newProducer(t, topic.Brokers, kgo.UnknownTopicRetries(1)), testenv.Name("missing")

	err := publish(t, producer, messages(missing, "a1", "b1"))[1]
	require.ErrorContains(t, err, missing+`" does not exist`)
	require.Equal(t, core.KindUnavailable, core.Classify(err).Kind)

	require.NoError(t, publish(t, producer, messages(topic.Name, "c1"))[0])
	require.Equal(t, core.KindUnavailable, core.Classify(publish(t, producer, messages(missing, "a1"))[0]).Kind)
}

func TestOutageNamesItsCause(t *testing.T) {
	t.Parallel()
	brokers := testenv.KafkaBrokers(t)
	network := proxy.Start(t, brokers[0])
	network.Cut()

	err := publish(t, newProducer(t, brokers, through(network), kgo.RecordRetries(1), kgo.RequestRetries(1)), messages("events", "a1"))[0]
	require.ErrorContains(t, err, "connection refused")
	require.Equal(t, core.KindUnavailable, core.Classify(err).Kind)
}

func TestStalledRouteDelaysNoOther(t *testing.T) {
	t.Parallel()
	cluster := newFake(t, kfake.SeedTopics(1, "events"))
	producer := newProducer(t, cluster.ListenAddrs())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stalled, returned := make(chan struct{}), make(chan struct{})
	cluster.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.DropControl()
		select {
		case <-stalled:
		default:
			close(stalled)
			cluster.SleepControl(func() { <-ctx.Done() })
		}
		return nil, nil, false
	})
	go func() { producer.Publish(ctx, messages("events", "a1")); close(returned) }()
	<-stalled

	other := messages("events", "a1")
	other[0].Route = "other"
	require.NoError(t, publish(t, producer, other)[0])
	cancel()
	<-returned
}

func TestTLSAndSASL(t *testing.T) {
	t.Parallel()
	certificate := testenv.NewCertificate(t)
	cluster := newFake(t, kfake.SeedTopics(1, "events"), kfake.TLS(certificate.Server),
		kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "relay", "right-secret"))
	as := func(password string) error {
		producer := newProducer(t, cluster.ListenAddrs(), kgo.RecordRetries(1), kgo.RequestRetries(1),
			kgo.DialTLSConfig(certificate.Client), kgo.SASL(scram.Auth{User: "relay", Pass: password}.AsSha256Mechanism()))
		return publish(t, producer, messages("events", "a1"))[0]
	}
	require.NoError(t, as("right-secret"))

	err := as("wrong-secret")
	require.Error(t, err)
	require.Equal(t, core.KindUnavailable, core.Classify(err).Kind)
	require.NotContains(t, err.Error(), "secret")
}

func TestLargerRecordsCanBeAllowed(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, "max.message.bytes", "9000000")
	batch := messages(topic.Name, "a1", "a2", "a3")
	batch[1].Payload = noise(8 << 20)

	require.NoError(t, errors.Join(publish(t, newProducer(t, topic.Brokers, kgo.ProducerBatchMaxBytes(9_000_000)), batch)...))
	records := topic.Records()
	require.Equal(t, []string{"a1", "a2", "a3"}, kafkatest.IDs(records))
	require.True(t, bytes.Equal(batch[1].Payload, records[1].Value))
}

func TestClosedProducerIsUnavailable(t *testing.T) {
	t.Parallel()
	producer := newProducer(t, testenv.KafkaBrokers(t))
	require.NoError(t, producer.Close())
	require.Equal(t, core.KindUnavailable, core.Classify(publish(t, producer, messages("events", "a1"))[0]).Kind)
}

func TestUnsafeTransportConfigIsRefused(t *testing.T) {
	t.Parallel()
	brokers := newFake(t).ListenAddrs()
	with := func(options ...kgo.Opt) kafka.TransportConfig {
		return kafka.TransportConfig{Brokers: brokers, Options: options}
	}
	for want, cfg := range map[string]kafka.TransportConfig{
		"Brokers is empty":          {},
		"Brokers[0] must be one":    {Brokers: []string{"kafka://user:secret@" + brokers[0]}},
		"nil option":                with(nil),
		"acks=all":                  with(kgo.RequiredAcks(kgo.NoAck())),
		"RequiredAcks":              with(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()),
		"DisableIdempotentWrite":    with(kgo.DisableIdempotentWrite()),
		"TransactionalID":           with(kgo.TransactionalID("id")),
		"DefaultProduceTopicAlways": with(kgo.DefaultProduceTopic("other"), kgo.DefaultProduceTopicAlways()),
		"ignores keys":              with(kgo.RecordPartitioner(kgo.RoundRobinPartitioner())),
		"consumes":                  with(kgo.ConsumeTopics("events")),
		"choose one": {
			Brokers: brokers, SaramaPartitioning: true,
			Options: []kgo.Opt{kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil))},
		},
	} {
		_, err := kafka.NewTransport(cfg)
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestEmptyKeyIsNullAndEmptyPayloadIsNot(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	batch := messages(topic.Name, "a1")
	batch[0].Key, batch[0].Payload = "", nil
	require.NoError(t, publish(t, newProducer(t, topic.Brokers), batch)[0])

	record := topic.Records()[0]
	require.Nil(t, record.Key)
	require.Equal(t, []byte{}, record.Value)
}
