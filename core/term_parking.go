package core

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/outboxdb"
)

// parking is a term's view of its parked rows.
type parking struct {
	// lines holds the keys whose new messages may not be sent yet.
	lines    map[string]*line
	lastLine int64
	// changes wait for a checkpoint. Any prefix of them is a consistent state.
	changes []change
	// busy holds the parked rows that are in memory, or have a change waiting.
	busy map[int64]struct{}
	// unsure holds back sending from when requests are seen until they have been
	// read, since they may discard rows that are busy.
	unsure bool
	// freed lists the keys whose blocker has gone. They stay blocked while requests
	// wait, since those may discard the rest of their lines.
	freed []string
	// resumable lists the resuming keys whose lines are stored whole.
	resumable []string
	// due holds scheduled rows until the log has been read as far as it went when
	// they fell due, so that they join the back of their lines.
	due []dueEntry
}

// line is a key with FAILED, DEAD or HELD rows.
type line struct {
	// resuming means that its blocker has gone, and its HELD rows are being sent.
	// New messages then wait in memory: parking them too would keep a busy key
	// parked for ever.
	resuming bool
	waiting  []*entry
	// active counts its parked rows in the queue or in flight.
	active int
}

// change is one of: a row to park, a parked row delivered, or a key to resume.
type change struct {
	entry  *entry
	park   outboxdb.Park
	resume string
}

type dueEntry struct {
	*entry
	after int64
}

func (t *term) restoreLines(state outboxdb.State) {
	t.lastLine = state.LastLine
	for _, key := range slices.Concat(state.Blocked, state.Freed) {
		t.lines[key] = &line{}
	}
	t.freed = state.Freed
}

// admit puts an entry at the back of its key's line.
func (t *term) admit(e *entry) {
	switch l := t.lines[e.key]; {
	case l == nil:
		t.enqueue(e)
	case l.resuming:
		l.waiting = append(l.waiting, e)
	default:
		t.hold(e)
	}
}

func (t *term) enqueue(e *entry) {
	e.item.Value = e
	t.queue.Push(e.key, &e.item)
}

// acknowledge ends an entry that the destination has accepted.
func (t *term) acknowledge(e *entry) {
	t.unload(e)
	e.gone = true
	if !e.parked {
		t.settle(e)
		return
	}
	t.record(change{entry: e})
	t.leaveLine(e)
}

// park takes an entry out of memory, and with a FAILED or DEAD one all that wait behind it.
func (t *term) park(e *entry, p outboxdb.Park) {
	t.unload(e)
	e.gone, p.Position = true, e.position
	p.Aside = p.Aside || p.Status == outboxdb.Scheduled || e.key == ""
	if !p.Aside {
		if p.Line = e.line; p.Line == 0 {
			t.lastLine++
			p.Line = t.lastLine
		}
	}
	t.record(change{entry: e, park: p})
	switch {
	case p.Aside:
		t.leaveLine(e)
	case p.Status != outboxdb.Held:
		t.block(e.key)
	}
}

func (t *term) block(key string) {
	var waiting []*entry
	if l := t.lines[key]; l != nil {
		waiting = l.waiting
	}
	t.lines[strings.Clone(key)] = &line{}
	for _, it := range t.queue.Drain(key) {
		t.hold(it.Value)
	}
	for _, e := range waiting {
		t.hold(e)
	}
}

func (t *term) hold(e *entry) {
	if e.line == 0 {
		t.park(e, outboxdb.Park{Status: outboxdb.Held, Attempts: int(e.attempts)})
		return
	}
	// Its row already says so.
	t.unload(e)
	e.gone = true
	delete(t.busy, e.position)
}

// leaveLine notes that a parked row no longer holds its key.
func (t *term) leaveLine(e *entry) {
	l := t.lines[e.key]
	if l == nil || e.line == 0 {
		return
	}
	if l.active--; l.active == 0 {
		t.resume(e.key)
	}
}

// resume asks for a key's next HELD rows, once the changes so far are stored.
func (t *term) resume(key string) {
	if t.lines[key] == nil {
		t.lines[key] = &line{} // Its rows were parked by someone else.
	}
	t.lines[key].resuming = true
	t.record(change{resume: key})
}

func (t *term) record(c change) {
	t.changes = append(t.changes, c)
	t.note(c.resume != "" || len(t.changes) >= changesPerCheckpoint/4)
}

// admitDue admits the due rows that the cursor has caught up with, or all.
func (t *term) admitDue(all bool) {
	for len(t.due) > 0 && (all || t.due[0].after <= t.cursor.High()) {
		t.admit(t.due[0].entry)
		t.due[0], t.due = dueEntry{}, t.due[1:]
	}
}
