package ops

import (
	"cmp"
	"slices"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
)

// past is what has happened to an event between its beginning and its present state.
type past struct {
	event Event
	// row is its row of the log: the event itself, or what a command travels as.
	row Event
	// steps are oldest first, and have each operation once.
	steps      []story.Step
	operations []Operation
}

func (p past) operation(id int64) (Operation, bool) {
	i := slices.IndexFunc(p.operations, func(op Operation) bool { return op.ID == id })
	if i < 0 {
		return Operation{}, false
	}
	return p.operations[i], true
}

// awaits reports whether a repair of the event waits for a relay.
func (p past) awaits(action string) bool {
	return slices.ContainsFunc(p.steps, func(s story.Step) bool {
		op, _ := p.operation(s.Operation)
		return s.Waiting && op.Action == action
	})
}

// replayed reports whether a command was replayed after it had succeeded.
func (p past) replayed() bool {
	return p.row.ID != "" && slices.ContainsFunc(p.operations, func(op Operation) bool {
		return op.Action == replay.name && op.At.After(*p.event.SettledAt)
	})
}

// pastsOf returns that of each event of one database.
func pastsOf(tx *bounded.Tx, events []Event) ([]past, error) {
	pasts := make([]past, len(events))
	for i, e := range events {
		pasts[i] = past{event: e, operations: []Operation{}}
	}
	for _, read := range []func(*bounded.Tx, []past) error{readRows, readStories, readOperations} {
		if err := read(tx, pasts); err != nil {
			return nil, err
		}
	}
	return pasts, nil
}

func readRows(tx *bounded.Tx, pasts []past) error {
	commands := map[[2]string]*past{}
	var ids []string
	for i, p := range pasts {
		if e := p.event; e.Kind == Outbox {
			pasts[i].row = e
		} else if e.Kind == Workflow {
			commands[[2]string{e.Route, e.ID}], ids = &pasts[i], append(ids, e.ID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	rows, err := findOutbox(tx, Filter{IDs: ids}, walk{limit: 100 * maxTraced})
	for _, row := range rows {
		if p := commands[[2]string{row.Route, row.ID}]; p != nil {
			p.row = row
		}
	}
	return err
}

func readStories(tx *bounded.Tx, pasts []past) error {
	positions, refs := make([]int64, len(pasts)), []inboxdb.Ref{}
	for i, p := range pasts {
		if positions[i] = p.row.Position; p.event.Kind == Inbox {
			refs = append(refs, p.event.inboxRef())
		}
	}
	sent, err := outboxdb.Stories(tx, positions)
	if err != nil {
		return err
	}
	received, err := inboxdb.Stories(tx, refs)
	if err != nil {
		return err
	}
	for i := range pasts {
		if p := &pasts[i]; p.event.Kind == Inbox {
			p.steps, received = received[0], received[1:]
		} else {
			p.steps = sent[p.row.Position]
		}
	}
	return nil
}

func readOperations(tx *bounded.Tx, pasts []past) error {
	var numbers []int64
	ids := make([]string, len(pasts))
	for i, p := range pasts {
		ids[i] = p.event.ID
		for _, s := range p.steps {
			numbers = append(numbers, s.Operation)
		}
	}
	stored, err := outboxdb.OperationsOn(tx, slices.Compact(slices.Sorted(slices.Values(numbers))), ids)
	if err != nil {
		return err
	}
	list, err := operationsOf(stored)
	for i := range pasts {
		p := &pasts[i]
		for _, op := range list {
			if slices.ContainsFunc(p.steps, func(s story.Step) bool { return s.What == story.Operation && s.Operation == op.ID }) {
				p.operations = append(p.operations, op)
			} else if op.leftNoHistoryOf(p.event) {
				p.operations = append(p.operations, op)
				p.steps = append(p.steps, story.Step{What: story.Operation, At: op.At, Operation: op.ID})
				slices.SortStableFunc(p.steps, func(a, b story.Step) int { return a.At.Compare(b.At) })
			}
		}
	}
	return err
}

// leftNoHistoryOf is true of an operation of format 1 that named the event.
func (op Operation) leftNoHistoryOf(e Event) bool {
	f := op.Scope.Filter
	return len(op.Scope.Events) == 0 && op.Scope.Changed > 0 && slices.Contains(f.IDs, e.ID) &&
		(f.Kind == Inbox) == (e.Kind == Inbox) && cmp.Or(f.Route, f.Consumer, e.Owner()) == e.Owner()
}
