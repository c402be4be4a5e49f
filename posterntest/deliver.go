package posterntest

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/service"
)

// delivery is a message that a consumer has been handed.
type delivery struct {
	consumer *inbox.Consumer
	message  inbox.Message
}

// Deliver hands an event to a consumer as its broker would, and returns the outcome and
// what was enqueued meanwhile. The consumer may be of any kind, and must not be running.
// The event gets the defaults that a Writer gives it, and the source "posterntest"; set
// its ID to deliver it twice.
//
// A failure is parked, as in production, for [DB.RunUntilIdle] to retry.
func (db *DB) Deliver(consumer *inbox.Consumer, e core.Event) (inbox.Outcome, Enqueued) {
	db.t.Helper()
	before, m := db.head(), db.message(e)
	outcome, err := db.hand(consumer, m)
	db.must(err)
	db.delivered = append(db.delivered, delivery{consumer, m})
	if outcome == inbox.Held { // An effect stores a message first.
		sent, _ := inbox.Decode(m)
		for _, stored := range db.list(ops.Filter{Consumer: consumer.Name(), Source: sent.Source}) {
			if stored.ID == sent.ID {
				outcome = inbox.Outcome(strings.ToLower(stored.Status))
			}
		}
	}
	return outcome, db.enqueuedAfter(before)
}

// hand runs a consumer until it has nothing to do after one message.
func (db *DB) hand(consumer *inbox.Consumer, m inbox.Message) (outcome inbox.Outcome, err error) {
	db.t.Helper()
	if consumer == nil {
		db.t.Fatalf("posterntest: the consumer is nil")
	}
	err = db.while(service.Config{Consumers: service.Consumers{consumer: nil}}, func(ctx context.Context) (err error) {
		if outcome, err = consumer.Handle(ctx, m); err != nil {
			return fmt.Errorf("posterntest: consumer %q did not finish with the event: %w", consumer.Name(), err)
		}
		return db.awaitIdle(ctx, work{consumers: []string{consumer.Name()}})
	})
	return outcome, err
}

// message returns an event as it would arrive.
func (db *DB) message(e core.Event) inbox.Message {
	db.t.Helper()
	writer, err := core.NewWriter(core.WriterConfig{Source: own, Routes: []core.Route{{Name: own}}})
	db.must(err)
	messages, err := writer.Prepare(db.t.Context(), e)
	db.must(err)
	e = messages[0].Event
	m := inbox.Message{Key: e.Key, Body: bytes.Clone(wire.KafkaValue((*wire.Event)(&e))), Receipt: inbox.Receipt{System: own}}
	wire.KafkaHeaders((*wire.Event)(&e), time.Now(), func(name, value string) { m.Headers = append(m.Headers, inbox.Header{Name: name, Value: value}) })
	return m
}
