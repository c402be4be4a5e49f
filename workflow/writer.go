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
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/text"
)

// aggregateType is that of every command's event.
const aggregateType = "WORKFLOW"

// Starts reports whether an event is the one that a [StartProcess] command travels as.
func Starts(e *core.Event) bool {
	return e.AggregateType == aggregateType && e.Type == string(StartProcess)
}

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
	schema pg.Schema
	source string

	submitter  outboxdb.Submitter
	differsSQL string
}

// NewWriter returns a Writer, or an error that names the bad field.
func NewWriter(cfg WriterConfig) (*Writer, error) {
	schema, err := pg.ParseSchema(cfg.Schema)
	if err := cmp.Or(err, checkName("Route", cfg.Route)); err != nil {
		return nil, fmt.Errorf("postern: workflow: WriterConfig: %w", err)
	}
	events, err := core.NewWriter(core.WriterConfig{Source: cfg.Source, Routes: []core.Route{{Name: cfg.Route}}})
	if err != nil {
		return nil, err
	}
	return &Writer{events: events, schema: schema, source: cfg.Source, submitter: outboxdb.NewSubmitter(schema), differsSQL: schema.SQL(differsSQL)}, nil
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
	e := core.Event{
		ID: w.commandID(c, dedupKey), Type: string(c.Type), Tenant: c.Tenant,
		AggregateType: aggregateType, AggregateID: c.BusinessKey, Payload: body,
	}
	// A command dates from its source event, so that latency is measured from
	// there. A foreign time that cannot be right must not fail the handler.
	if source.OccurredAt.Unix() > 0 && source.OccurredAt.Before(time.Now()) {
		e.OccurredAt = source.OccurredAt
	}
	messages, err := w.events.Prepare(ctx, e)
	if err != nil {
		return false, err
	}
	// The topic names the command's lane, so that a process that is not deployed holds no other.
	messages[0].Topic = text.Storable(messages[0].Route+":"+c.Name, maxNameBytes)
	stored, differs, err := w.store(ctx, tx, submission{messages[0], c.Name, dedupKey, text.Storable(source.ID, maxNameBytes)})
	switch {
	case err != nil:
		return false, fmt.Errorf("postern: workflow: submit %s: %w", c.Type, err)
	case differs:
		// A retry or a replay may make its variables anew, but has a transaction of its
		// own. Within one, other variables mean a second command.
		return false, invalid(c.Type, fmt.Errorf("this transaction has already submitted %q for the business key, with other variables or MaxWait; "+
			"give each message a Key, and each start a BusinessKey, of its own", c.Name))
	}
	return stored, nil
}

// commandID gives a command and its repeats one id, so that its effect is found in the
// engine after a restore has lost its record.
func (w *Writer) commandID(c Command, dedupKey string) string {
	identity := fmt.Appendf(nil, "%s\x00%s\x00%s\x00%s\x00%s", w.source, c.Type, c.Tenant, c.BusinessKey, dedupKey)
	return uuid.NewHash(sha256.New(), uuid.Nil, identity, 8).String()
}

func invalid(kind CommandType, err error) error {
	return fmt.Errorf("postern: workflow: submit %s: %w: %w", kind, core.ErrInvalid, err)
}
