package inboxtest

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/pg/txpool"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// Version is an event of the aggregate "a" whose id is label.
func Version(label string, n int) inbox.Message {
	return Message(label, "a", "aggregatetype", "ORDER", "aggregateid", "a", "aggregateversion", strconv.Itoa(n))
}

// Handle gives a running consumer a message.
func Handle(t *testing.T, c *inbox.Consumer, m inbox.Message) inbox.Outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	outcome, err := c.Handle(ctx, m)
	require.NoError(t, err)
	return outcome
}

// ApplyAll writes an effect for each event, with one statement.
func ApplyAll(ctx context.Context, tx core.Tx, events []core.Event) error {
	ids := make([]string, len(events))
	for i, e := range events {
		ids[i] = e.ID
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO effect (label) SELECT unnest(string_to_array($1::text, ' '))`, strings.Join(ids, " "))
	return err
}

// Pause holds the consumer "test" back, so that its queue can be filled.
func (db *DB) Pause() (resume func()) {
	db.Exec(`WITH o AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('pause', 'test', 'test') RETURNING id)
		INSERT INTO postern.inbox_pause SELECT 'test', id FROM o`)
	return func() { db.Exec(`DELETE FROM postern.inbox_pause`) }
}

// Backlog is a source that delivers its messages once.
type Backlog struct {
	messages  []inbox.Message
	delivered atomic.Bool
	resume    func()
	acked     atomic.Int32
}

// NewBacklog returns a Backlog for one consumer.
func NewBacklog(messages ...inbox.Message) *Backlog {
	return &Backlog{messages: messages, resume: func() {}}
}

// Queue returns a Backlog that the consumer "test" handles only once all of it waits, and
// [Backlog.Wait] is called. So its batches are full.
func (db *DB) Queue(messages ...inbox.Message) *Backlog {
	b := NewBacklog(messages...)
	b.resume = db.Pause()
	return b
}

// Consume implements [inbox.Source].
func (b *Backlog) Consume(ctx context.Context, deliver inbox.Deliver) error {
	for _, m := range b.messages {
		if err := deliver(ctx, m, func() { b.acked.Add(1) }); err != nil {
			return err
		}
	}
	b.delivered.Store(true)
	<-ctx.Done()
	return nil
}

// Wait returns once every message is acknowledged.
func (b *Backlog) Wait(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "every delivery", b.delivered.Load)
	b.resume()
	testenv.Eventually(t, "every ack", func() bool { return int(b.acked.Load()) == len(b.messages) })
}

// CoreTx returns a handler's transaction in the form that every kind has.
func CoreTx[Tx any](db inbox.Database[Tx], tx Tx) core.Tx { return txpool.Pool[Tx](db).CoreTx(tx) }
