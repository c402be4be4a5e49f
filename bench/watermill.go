package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const forwarderTopic = "forwarder_topic"

// drainWatermill measures Watermill's forwarder on watermill-sql, and checks
// that every event arrives. [publisherOf] makes a publisher of a transport.
func (r *run) drainWatermill(b backlog, to message.Publisher) {
	b.events = r.size(b.events)
	url := r.watermillDatabase()
	r.seedWatermill(url, b)
	url = r.reach(url)
	t := newTally(b, false)
	watched := publisherFunc(func(topic string, m *message.Message) error {
		err := to.Publish(topic, m)
		if err == nil {
			t.arrived(m.UUID, m.Payload)
		}
		return err
	})
	r.drain(t, func() func() { return r.startWatermill(url, watched) })
}

func (r *run) watermillSchema() wmsql.DefaultPostgreSQLSchema {
	return wmsql.DefaultPostgreSQLSchema{
		SubscribeBatchSize:  r.tuned("watermill.batch", 10_000),
		GeneratePayloadType: func(string) string { return "BYTEA" }, // spares the server a JSON parse
	}
}

func (r *run) watermillDatabase() string {
	url := testenv.Database(r)
	r.exec(url,
		r.watermillSchema().SchemaInitializingQueries(forwarderTopic)[0].Query,
		wmsql.DefaultPostgreSQLOffsetsAdapter{}.SchemaInitializingQueries(forwarderTopic)[0].Query,
		"ALTER TABLE watermill_"+forwarderTopic+" ALTER payload SET COMPRESSION lz4")
	return url
}

func (r *run) seedWatermill(url string, b backlog) {
	// Watermill reads only rows of ended transactions, so spread them over those.
	ended := testenv.Value[int](r, url, "SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint - 1")
	var envelope *message.Message
	wrap := forwarder.NewPublisher(publisherFunc(func(_ string, m *message.Message) error {
		envelope = m
		return nil
	}), forwarder.PublisherConfig{})
	columns := []string{"uuid", "payload", "metadata", "transaction_id"}
	r.load(url, pgx.Identifier{"watermill_" + forwarderTopic}, columns, b.events, func(i int) ([]any, error) {
		m := b.message(i)
		if err := wrap.Publish(m.Topic, watermillMessage(&m.Event)); err != nil {
			return nil, err
		}
		return []any{envelope.UUID, []byte(envelope.Payload), "{}", uint64(1 + i*ended/b.events)}, nil
	})
}

func (r *run) startWatermill(url string, to message.Publisher) (stop func()) {
	subscriber, err := wmsql.NewSubscriber(r.sqlDB("pgx", url, 2), wmsql.SubscriberConfig{
		SchemaAdapter:  r.watermillSchema(),
		OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval:   max(time.Duration(r.tuned("watermill.poll-us", 1000))*time.Microsecond, r.gather),
		ResendInterval: time.Microsecond,
	}, nil)
	r.must(err)
	f, err := forwarder.NewForwarder(subscriber, to, watermill.NopLogger{}, forwarder.Config{})
	r.must(err)
	return r.background(f.Run)
}

// watermillMessage carries the headers that Postern sends to Kafka.
func watermillMessage(e *core.Event) *message.Message {
	m := message.NewMessage(e.ID, e.Payload)
	m.Metadata["content-type"] = e.ContentType
	for name, value := range e.Attributes {
		m.Metadata["ce_"+name] = value
	}
	return m
}

// publisherOf makes a Watermill publisher of a transport.
func publisherOf(to core.Transport) message.Publisher {
	return publisherFunc(func(topic string, m *message.Message) error {
		h := m.Metadata
		version, err1 := strconv.Atoi(h["ce_eventversion"])
		aggregateVersion, err2 := strconv.ParseInt(h["ce_aggregateversion"], 10, 64)
		occurred, err3 := time.Parse(time.RFC3339Nano, h["ce_time"])
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		return to.Publish(context.Background(), []*core.Message{{Route: benchRoute, Topic: topic, Event: core.Event{
			ID: m.UUID, Source: h["ce_source"], Type: h["ce_type"], Version: version, Tenant: h["ce_tenantid"],
			AggregateType: h["ce_aggregatetype"], AggregateID: h["ce_aggregateid"], AggregateVersion: aggregateVersion,
			Key: h["ce_partitionkey"], ContentType: h["content-type"], CorrelationID: h["ce_correlationid"],
			OccurredAt: occurred, Payload: m.Payload,
		}}})[0]
	})
}

// publisherFunc makes a Watermill publisher of a function.
type publisherFunc func(topic string, m *message.Message) error

func (f publisherFunc) Publish(topic string, messages ...*message.Message) error {
	for _, m := range messages {
		if err := f(topic, m); err != nil {
			return err
		}
	}
	return nil
}

func (publisherFunc) Close() error { return nil }
