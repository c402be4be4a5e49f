package workflow

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wake"
)

// A command that replaces a discarded one takes the spare id, $17.
const submitSQL = `SELECT @schema@.enqueue($2::text, $2::text, $4::text, $10::bytea, id => c.id, source => $11::text,
	partition_key => $12::text, tenant_id => $3::text, aggregate_type => 'WORKFLOW', aggregate_id => $5::text,
	correlation_id => $9::text, causation_id => $13::text, traceparent => $14::text, tracestate => $15::text,
	occurred_at => $16::timestamptz)
FROM (SELECT CASE
	WHEN @schema@.record_command($1::text, ` + recordSQL + `) THEN $1
	WHEN @schema@.replace_command($17::text, ` + recordSQL + `) THEN $17
END AS id OFFSET 0) c WHERE c.id IS NOT NULL`

const recordSQL = `$2::text, nullif($3::text, ''), $4::text, $5::text, $6::text, $7::text, nullif($8::text, ''), nullif($9::text, '')`

const differsSQL = `SELECT WHERE @schema@.command_differs($1::text, $2::text, $3::text, $4::text, $5::text, $6::bytea)`

// submission lets core.Writer fill in and check a command's message, and then
// stores it together with its record.
type submission struct {
	core.Tx
	// exec runs a statement in Tx, under the caller's context.
	exec   func(query string, args ...any) (sql.Result, error)
	writer *Writer

	name, dedupKey, sourceID string
	stored                   bool
}

// fakeTx is package coretest's transaction.
type fakeTx interface {
	Record(messages []core.Message) error
	Messages() []core.Message
}

// Record is where core.Writer hands its finished message, instead of inserting it.
func (s *submission) Record(messages []core.Message) (err error) {
	var differs bool
	if fake, ok := s.Tx.(fakeTx); ok {
		differs, err = s.storeFake(fake, messages[0])
	} else {
		differs, err = s.store(messages[0])
	}
	// A retry or a replay may make its variables anew, but has a transaction of its
	// own. Within one, other variables mean a second command.
	if differs {
		return fmt.Errorf("%w: this transaction has already submitted %q for the business key, with other variables or MaxWait; "+
			"give each message a Key, and each start a BusinessKey, of its own", core.ErrInvalid, s.name)
	}
	return err
}

func (s *submission) store(m core.Message) (differs bool, err error) {
	s.stored, err = s.ask(s.writer.submitSQL,
		m.ID, m.Route, m.Tenant, m.Type, m.AggregateID, s.name, s.dedupKey, s.sourceID,
		m.CorrelationID, m.Payload, m.Source, m.Key, m.CausationID, m.TraceParent, m.TraceState, m.OccurredAt.UTC(), core.NewID())
	if s.stored {
		wake.All()
	}
	if s.stored || err != nil {
		return false, err
	}
	return s.ask(s.writer.differsSQL, m.Type, m.Tenant, m.AggregateID, s.dedupKey, s.sourceID, m.Payload)
}

// storeFake knows a repeat by its id, and so only among an event's commands.
func (s *submission) storeFake(fake fakeTx, m core.Message) (differs bool, err error) {
	err = fake.Record([]core.Message{m})
	if s.stored = err == nil; !errors.Is(err, core.ErrDuplicate) {
		return false, err
	}
	return slices.ContainsFunc(fake.Messages(), func(first core.Message) bool {
		return first.ID == m.ID && first.CausationID == m.CausationID && !bytes.Equal(first.Payload, m.Payload)
	}), nil
}

// ask says whether a statement returns a row.
func (s *submission) ask(query string, args ...any) (bool, error) {
	result, err := s.exec(query, args...)
	if err != nil {
		return false, s.writer.schema.Explain(err)
	}
	n, err := result.RowsAffected()
	return n == 1, err
}
