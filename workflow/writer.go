package workflow

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/pgschema"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wake"
)

// WriterConfig configures a [Writer].
type WriterConfig struct {
	// Source names this service. It is required.
	Source string
	// Route is the name that the relay gives to [Worker.Route]. It is required.
	Route string
	// Schema holds Postern's tables. The default is "postern".
	Schema string
}

// Start asks for an instance of the latest version of a process.
type Start struct {
	// Tenant is the engine's tenant that the process is deployed for. Empty
	// means a process that is deployed without one.
	Tenant string
	// Process is the process definition's key. It is required.
	Process string
	// BusinessKey is required. A process is started once per tenant and business
	// key, so a second run needs a key of its own.
	BusinessKey string
	Variables   Variables
}

// Message is a BPMN message for the one instance that waits for it.
type Message struct {
	// Tenant is the instance's tenant, or empty if it has none.
	Tenant string
	// Name and BusinessKey are required.
	Name        string
	BusinessKey string
	Variables   Variables
	// Key tells a new message from a repeat of one with the same name. The
	// default is the event being handled, in an inbox handler or under
	// [core.CausedBy]. Elsewhere it is required.
	Key string
	// MaxWait is how long the message is put off while nothing waits for it,
	// before it is DEAD. An outage uses none of it. The default is 24 hours.
	MaxWait time.Duration
}

// Writer submits commands. It holds no connection, and is safe for concurrent
// use.
type Writer struct {
	events *core.Writer
	schema pgschema.Name
	source string

	submitSQL, differsSQL string
}

// NewWriter returns a Writer, or an error that names the bad field.
func NewWriter(cfg WriterConfig) (*Writer, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	if err := cmp.Or(err, checkName("Route", cfg.Route)); err != nil {
		return nil, fmt.Errorf("postern: workflow: WriterConfig: %w", err)
	}
	events, err := core.NewWriter(core.WriterConfig{Source: cfg.Source, Routes: []core.Route{{Name: cfg.Route}}})
	if err != nil {
		return nil, err
	}
	return &Writer{events: events, schema: schema, source: cfg.Source, submitSQL: schema.SQL(submitSQL), differsSQL: schema.SQL(differsSQL)}, nil
}

// Start submits a command in tx, in one round trip. It returns false, and stores
// nothing, if that process was already submitted for the business key and has not
// been discarded.
//
// A bad field gives [core.ErrInvalid]. So does a repeat with other variables in
// the transaction that submitted the first, for the same event. Both leave tx
// usable.
func (w *Writer) Start(ctx context.Context, tx core.Tx, s Start) (submitted bool, err error) {
	if err := cmp.Or(checkName("Process", s.Process), text.CheckEnds("Process", s.Process)); err != nil {
		return false, invalid(StartProcess, err)
	}
	c := Command{Type: StartProcess, Tenant: s.Tenant, Name: s.Process, BusinessKey: s.BusinessKey, Variables: s.Variables}
	return w.submit(ctx, tx, c, s.Process, 0)
}

// Correlate submits a command in tx, as [Writer.Start] does. It returns false if
// a message of that name and Key was already submitted for the business key.
func (w *Writer) Correlate(ctx context.Context, tx core.Tx, m Message) (submitted bool, err error) {
	source := cause.From(ctx)
	identity := fmt.Sprintf("event %q %q", source.Source, source.ID)
	switch {
	case m.MaxWait < 0:
		err = fmt.Errorf("MaxWait is %s; it must not be negative", m.MaxWait)
	case m.Key != "":
		identity = "key " + m.Key
	case source.ID == "":
		err = errors.New("no event is being handled, so Key is required")
	}
	if err := cmp.Or(checkName("Name", m.Name), text.CheckEnds("Name", m.Name), err); err != nil {
		return false, invalid(CorrelateMessage, err)
	}
	c := Command{Type: CorrelateMessage, Tenant: m.Tenant, Name: m.Name, BusinessKey: m.BusinessKey, Variables: m.Variables}
	// Hashed, because a foreign id may be too long to index.
	dedupKey := fmt.Sprintf("%s:%x", m.Name, sha256.Sum256([]byte(identity)))
	return w.submit(ctx, tx, c, dedupKey, cmp.Or(m.MaxWait, 24*time.Hour))
}

func (w *Writer) submit(ctx context.Context, tx core.Tx, c Command, dedupKey string, maxWait time.Duration) (bool, error) {
	if tx == nil {
		return false, errors.New("postern: workflow: the transaction is nil")
	}
	if err := cmp.Or(checkName("BusinessKey", c.BusinessKey), c.Variables.validate()); err != nil {
		return false, invalid(c.Type, err)
	}
	body, err := json.Marshal(payload{Name: c.Name, Variables: c.Variables, MaxWaitMS: maxWait.Milliseconds()})
	if err != nil {
		return false, invalid(c.Type, err)
	}
	source := cause.From(ctx)
	s := &submission{Tx: tx, store: func(m core.Message) (bool, error) {
		sourceID := text.Storable(source.ID, maxNameBytes)
		stored, err := w.ask(ctx, tx, w.submitSQL,
			m.ID, m.Route, m.Tenant, m.Type, m.AggregateID, c.Name, dedupKey, sourceID,
			m.CorrelationID, m.Payload, m.Source, m.Key, m.CausationID, m.TraceParent, m.TraceState, m.OccurredAt.UTC(), core.NewID())
		if stored || err != nil {
			wake.All()
			return stored, err
		}
		// A retry or a replay may make its variables anew, but has a transaction of
		// its own. Within one, other variables mean a second command.
		differs, err := w.ask(ctx, tx, w.differsSQL, m.Type, m.Tenant, m.AggregateID, dedupKey, sourceID, m.Payload)
		if differs {
			err = fmt.Errorf("%w: this transaction has already submitted %q for the business key, with other variables or MaxWait; "+
				"give each message a Key, and each start a BusinessKey, of its own", core.ErrInvalid, c.Name)
		}
		return false, err
	}}
	e := core.Event{
		ID: w.commandID(c, dedupKey, source), Type: string(c.Type), Tenant: c.Tenant,
		AggregateType: "WORKFLOW", AggregateID: c.BusinessKey, Payload: body,
	}
	// A command dates from its source event, so that latency is measured from
	// there. A foreign time that cannot be right must not fail the handler.
	if source.OccurredAt.Unix() > 0 && source.OccurredAt.Before(time.Now()) {
		e.OccurredAt = source.OccurredAt
	}
	err = w.events.Enqueue(ctx, s, e)
	return s.stored, err
}

// commandID gives an event's command the same id each time, so that its effect is
// found in the engine after a restore has lost its record.
func (w *Writer) commandID(c Command, dedupKey string, source cause.Event) string {
	if source.ID == "" {
		return core.NewID()
	}
	identity := fmt.Appendf(nil, "%s\x00%s\x00%s\x00%s\x00%s", w.source, c.Type, c.Tenant, c.BusinessKey, dedupKey)
	return uuid.NewHash(sha256.New(), uuid.Nil, identity, 8).String()
}

// ask says whether a statement returns a row.
func (w *Writer) ask(ctx context.Context, tx core.Tx, sql string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, sql, args...)
	if err != nil {
		return false, w.schema.Explain(err)
	}
	n, err := result.RowsAffected()
	return n == 1, err
}

func invalid(kind CommandType, err error) error {
	return fmt.Errorf("postern: workflow: submit %s: %w: %w", kind, core.ErrInvalid, err)
}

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

// recorder is a transaction to which core.Writer hands its finished messages,
// instead of inserting them.
type recorder interface {
	Record(messages []core.Message) error
}

// submission lets core.Writer fill in and check a command's message, and then
// stores it together with its record.
type submission struct {
	core.Tx
	store  func(core.Message) (bool, error)
	stored bool
}

func (s *submission) Record(messages []core.Message) (err error) {
	if fake, ok := s.Tx.(recorder); ok { // package coretest's
		err = fake.Record(messages)
		s.stored = err == nil
		return err
	}
	s.stored, err = s.store(messages[0])
	return err
}
