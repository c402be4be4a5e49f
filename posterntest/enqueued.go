package posterntest

import (
	"bytes"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// Enqueued is committed messages in their order: one for each event and route. Its
// assertions are those of [coretest.Tx].
type Enqueued = coretest.Messages

// Enqueued returns every message in the outbox, whatever has become of it.
func (db *DB) Enqueued() Enqueued {
	db.t.Helper()
	return db.enqueuedAfter(0)
}

func (db *DB) head() int64 {
	db.t.Helper()
	return read(db, outboxdb.ReadCursors).Head
}

func (db *DB) enqueuedAfter(position int64) Enqueued {
	db.t.Helper()
	return read(db, func(tx *bounded.Tx) (messages Enqueued, err error) {
		err = outboxdb.RowsAfter(tx, position, func(row *outboxdb.Row) error {
			m := core.Message{Route: row.Route, Topic: row.Topic, Position: row.Position, CreatedAt: row.CreatedAt}
			err := row.Fill((*wire.Event)(&m.Event), bytes.Clone(row.Payload))
			wire.RestoreCopy(m.Topic, &m.ID, &m.AggregateVersion, m.Headers)
			messages = append(messages, m)
			return err
		})
		return messages, err
	})
}
