package watermill_test

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/transporttest"
	"github.com/postern/postern/transports/watermill"
)

func TestConformanceOnWatermillSQL(t *testing.T) {
	t.Parallel()
	url := testenv.Database(t)
	direct := testenv.Open(t, "pgx", url)
	transporttest.Run(t, func(t *testing.T) transporttest.Destination {
		topic := testenv.Name("t")
		sqlSubscriber(t, direct, byteaSchema, topic)
		network, proxied := proxy.ForURL(t, url)
		return transporttest.Destination{
			Topic: topic, AttributePrefix: "ce_",
			Transport: must(watermill.NewTransport(sqlPublisher(testenv.Open(t, "pgx", proxied), byteaSchema), watermill.TransportConfig{
				Concurrency: 4,
				Classify: func(err error) error {
					switch pg.SQLState(err) {
					case "22001":
						return core.Permanent(err)
					case "42P01":
						return core.Retryable(err)
					}
					return err
				},
			})),
			Refuse: map[core.FailureKind]func(*core.Message){
				core.KindPermanent: func(m *core.Message) { m.ID += "-too-long-for-the-column" },
				core.KindRetryable: func(m *core.Message) { m.Topic = "missing" },
			},
			Interrupt: func() func() { network.Cut(); return network.Restore },
			Stall:     func() func() { network.BlackHole(); return network.Restore },
			Received: func() (all []transporttest.Delivery) {
				rows := must(direct.Query(`SELECT uuid, payload, metadata FROM watermill_` + topic + ` ORDER BY transaction_id, "offset"`))
				defer rows.Close()
				for rows.Next() {
					var d transporttest.Delivery
					var metadata []byte
					require.NoError(t, rows.Scan(&d.ID, &d.Payload, &metadata))
					require.NoError(t, json.Unmarshal(metadata, &d.Headers))
					d.ContentType = d.Headers["content-type"]
					all = append(all, d)
				}
				require.NoError(t, rows.Err())
				return all
			},
		}
	})
}

func batchOf(route string, ids ...string) (batch []*core.Message) {
	for _, id := range ids {
		batch = append(batch, &core.Message{Route: route, Topic: "t", Event: core.Event{ID: id, Key: id[:1], Source: "shop", Type: "T"}})
	}
	return batch
}

func TestPublishersErrorsAreClassed(t *testing.T) {
	t.Parallel()
	transport := must(watermill.NewTransport(publisherFunc(func(msg *message.Message) error {
		switch msg.UUID {
		case "panic":
			panic("secret")
		case "network":
			return &net.OpError{Op: "dial", Err: errors.New("refused")}
		}
		return errors.New("no")
	}), watermill.TransportConfig{Classify: func(error) error { return nil }}))
	for i, err := range transport.Publish(t.Context(), batchOf("r", "panic", "network", "other")) {
		require.Error(t, err)
		assert.Equal(t, []core.FailureKind{core.KindPlain, core.KindUnavailable, core.KindPlain}[i], core.Classify(err).Kind)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestHungPublisherHoldsOnlyItsRoutesSlots(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	transport := must(watermill.NewTransport(publisherFunc(func(msg *message.Message) error {
		if calls.Add(1); msg.UUID != "fine" {
			<-t.Context().Done()
		}
		return nil
	}), watermill.TransportConfig{Concurrency: 2}))
	for range 3 {
		testenv.Eventually(t, "both slots to hang", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			assert.NotContains(t, transport.Publish(ctx, batchOf("hung", "a1", "a2", "b1", "c1")), nil)
			return calls.Load() >= 2
		})
	}
	assert.EqualValues(t, 2, calls.Load())
	assert.Equal(t, []error{nil}, transport.Publish(t.Context(), batchOf("other", "fine")))
}

func TestAttributesCanBeLimited(t *testing.T) {
	t.Parallel()
	var got *message.Message
	keep := publisherFunc(func(msg *message.Message) error { got = msg; return nil })
	transport := must(watermill.NewTransport(keep, watermill.TransportConfig{Attributes: []string{"source"}}))
	require.Equal(t, []error{nil}, transport.Publish(t.Context(), batchOf("r", "a1")))
	assert.Equal(t, message.Metadata{"ce_source": "shop"}, got.Metadata)
	assert.Equal(t, "a", must(watermill.PartitionKey("t", got)))
	assert.NotNil(t, got.Payload, "nil would be a tombstone")

	_, err := watermill.NewTransport(keep, watermill.TransportConfig{Attributes: []string{"ce_source"}})
	assert.ErrorContains(t, err, `"ce_source" is not an attribute`)
}

func TestTopicThatHangsLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	ctx, giveUp := context.WithCancel(t.Context())
	transport := must(watermill.NewTransport(publisherFunc(func(msg *message.Message) error {
		if msg.UUID == "hangs" {
			giveUp()
			<-t.Context().Done()
		}
		return nil
	}), watermill.TransportConfig{Concurrency: 1}))
	require.Error(t, transport.Publish(ctx, batchOf("r", "hangs"))[0])

	batch := batchOf("r", "a", "b")
	batch[1].Topic = "other"
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	outcomes := transport.Publish(ctx, batch)
	assert.Equal(t, core.KindUnavailable, core.Classify(outcomes[0]).Kind)
	assert.NoError(t, outcomes[1])
}
