package coretest

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

// Tx is a [core.Store] that keeps messages in memory. The zero value is ready, and
// is safe for concurrent use.
type Tx struct {
	// TooLate lists the ids of timers that can no longer be cancelled or moved. Set it before use.
	TooLate []string

	mu         sync.Mutex
	messages   []core.Message
	taken      map[identity]bool
	timers     timers
	rolledBack bool
}

var _ core.Store = (*Tx)(nil)

// identity mirrors the outbox's two unique indexes: an entry has either an id or
// the fields after it.
type identity struct {
	route, id                                     string
	tenant, aggregateType, aggregateID, eventType string
	aggregateVersion                              int64
}

func identities(m *core.Message) []identity {
	ids := []identity{{route: m.Route, id: m.ID}}
	if m.AggregateVersion != 0 {
		ids = append(ids, identity{m.Route, "", m.Tenant, m.AggregateType, m.AggregateID, m.Type, m.AggregateVersion})
	}
	return ids
}

// Record stores all of the messages or, if one is a duplicate, none. The Writer
// calls it in place of the database.
func (tx *Tx) Record(messages []core.Message) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.rolledBack {
		return sql.ErrTxDone
	}
	fresh := map[identity]bool{}
	for i := range messages {
		m := &messages[i]
		for _, id := range identities(m) {
			if tx.taken[id] || fresh[id] {
				return fmt.Errorf("%w: route %q already has %s", core.ErrDuplicate, m.Route, describe(m.Event))
			}
			fresh[id] = true
		}
	}
	if tx.taken == nil {
		tx.taken = map[identity]bool{}
	}
	maps.Copy(tx.taken, fresh)
	for _, m := range messages {
		// As in the database, what the caller changes afterwards has no effect.
		m.Payload, m.Headers = bytes.Clone(m.Payload), maps.Clone(m.Headers)
		wire.RestoreCopy(m.Topic, &m.ID, &m.AggregateVersion, m.Headers)
		tx.messages = append(tx.messages, m)
	}
	return nil
}

// Messages returns what was enqueued, in order: one message for each event and
// route that took it.
func (tx *Tx) Messages() []core.Message {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return slices.Clone(tx.messages)
}

// Rollback forgets the messages and ends the transaction.
func (tx *Tx) Rollback() error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.rolledBack {
		return sql.ErrTxDone
	}
	tx.messages, tx.taken, tx.timers, tx.rolledBack = nil, nil, timers{}, true
	return nil
}

// ExecContext fails, so that no statement seems to have run.
func (*Tx) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return nil, errors.New("coretest: a Tx records events but runs no SQL")
}
