package inboxdb

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
)

const (
	admitSQL = `SELECT @schema@.inbox_admit_at($1::text, $2::text, $3::text, $4::text, $5::text, $6::bytea, $7::text, $8::text,
		$9::text, $10::text, $11::text, $12::integer, $13::bigint, $14::text, $15::bigint, $16::timestamptz, $17::boolean, $18::text,
		@skip_stale@, @hold_early@, @handler_idle@)`
	admitBatchSQL = `SELECT @schema@.inbox_admit_batch_at($1::text, $2::text::text[], $3::text::text[], $4::text::text[], $5::text::text[],
		$6::bytea, $7::text::text[], $8::text::text[], $9::text::text[], $10::text::text[], $11::text::text[], $12::text::integer[],
		$13::text::bigint[], $14::text::text[], $15::text::timestamptz[], $16::text::boolean[], @handler_idle@)`
)

// admissionForm says what the first query of a handler's transaction does.
type admissionForm struct {
	batched bool
	// begins calls inbox_begin first. A lone message is spared that until an
	// admission says that its consumer has a lineage.
	begins bool
	// guards opens the guard last, if a handler is to run.
	guards bool
}

func (c *Consumer) admissionStatements() map[admissionForm]string {
	statements := map[admissionForm]string{}
	for _, form := range []admissionForm{{}, {begins: true}, {batched: true, begins: true}} {
		query, n := c.sql(admitSQL), 18
		guard := c.settings.Guard.SQL()
		if form.batched {
			query, n = c.sql(admitBatchSQL), 16
		} else {
			guard = `CASE right(verdict, 3) WHEN 'run' THEN ` + guard + ` ELSE '' END`
		}
		if form.begins { // One expression, whose order of evaluation is known.
			query = fmt.Sprintf(`SELECT %s($%d::text, $%d::text, $%d::text, $%d::text) || chr(10) || (%s)`,
				c.sql(`@schema@.inbox_begin`), n+1, n+2, n+3, n+4, query)
		}
		statements[form] = query
		form.guards = true
		statements[form] = `SELECT verdict, ` + guard + ` FROM (` + query + `) admission (verdict)`
	}
	return statements
}

// Admission locks a batch's keys and deduplicates it. Run its Query first in the
// transaction, and then call [Admission.Read].
type Admission struct {
	Query pg.Query

	consumer *Consumer
	form     admissionForm
	size     int

	dest            [2]any
	verdicts, guard string
	seeds           []string
}

// Admission prepares that of a batch. root is what a lone message's follow-ups take
// from it, and empty for more messages. guard has it open the handler's guard too.
func (c *Consumer) Admission(batch []*Arrival, root string, guard bool) *Admission {
	batched, hasLineage, name := len(batch) > 1, c.hasLineage.Load(), c.settings.Name
	a := &Admission{consumer: c, size: len(batch), form: admissionForm{batched, batched || hasLineage, guard}}
	var args []any
	switch {
	case batched:
		args = c.batchArgs(batch)
	case hasLineage:
		args = append(batch[0].args(name), nil)
	default:
		args = append(batch[0].args(name), root+name)
	}
	if a.form.begins {
		var names []Name
		if hasLineage {
			names = make([]Name, len(batch))
			for i, arrival := range batch {
				names[i] = arrival.Name
			}
		}
		sources, ids := nameArrays(names)
		args = append(args, name, sources, ids, pg.Null(root))
	}
	a.dest = [...]any{&a.verdicts, &a.guard}
	a.Query = pg.Query{SQL: c.admissions[a.form], Args: args, Dest: a.dest[:1]}
	if guard {
		a.Query.Dest = a.dest[:]
	}
	return a
}

// batchArgs passes only the locks of a message whose verdict may depend on an earlier one.
func (c *Consumer) batchArgs(batch []*Arrival) []any {
	passed, seen := slices.Clone(batch), make(map[Name]bool, len(batch))
	for i, a := range batch {
		if c.settings.SkipStale || c.settings.HoldEarly || seen[a.Name] {
			passed[i] = &Arrival{Name: Name{Source: a.Source}, Key: a.Key, Aggregate: a.Aggregate}
		} else {
			seen[a.Name] = true
		}
	}
	return columns(c.settings.Name, passed)
}

// arrivalArgs returns the consumer's name, and arrays of the records and of their dating.
func (c *Consumer) arrivalArgs(batch []*Arrival) []any {
	records, times, fixed := make([]string, len(batch)), make([]string, len(batch)), make([]string, len(batch))
	for i, a := range batch {
		records[i], times[i], fixed[i] = a.record(c.settings.Name), cmp.Or(timestamp(a.Dating.at), "NULL"), strconv.FormatBool(a.Dating.fixed)
	}
	return append(make([]any, 0, 8), c.settings.Name, array(records), plainArray(times), plainArray(fixed))
}

// ErrLineage means that an admission was prepared for a consumer without a lineage,
// and this one has one. Roll back, and prepare another.
var ErrLineage = errors.New("the consumer has a lineage")

// Read takes in the query's result.
func (a *Admission) Read() (err error) {
	if !a.form.begins {
		if a.verdicts != "lineage" {
			return nil
		}
		a.consumer.hasLineage.Store(true)
		return ErrLineage
	}
	var begun string
	begun, a.verdicts, _ = strings.Cut(a.verdicts, "\n")
	a.seeds, err = a.consumer.readSeeds(begun, a.size)
	return err
}

// readSeeds reads what inbox_begin said of n messages. Without a lineage there are none.
func (c *Consumer) readSeeds(begun string, n int) ([]string, error) {
	if begun == "" {
		return nil, nil
	}
	var lineage struct{ Seeds []string }
	if err := json.Unmarshal([]byte(begun), &lineage); err != nil {
		return nil, err
	}
	if c.hasLineage.Store(true); len(lineage.Seeds) < n {
		return nil, ErrLineage
	}
	return lineage.Seeds, nil
}

var verdictByInitial = map[byte]Verdict{'r': Run, 's': Stale, 'h': Held, 'd': Duplicate, 'c': Conflict, 'f': First, 'g': Gone, 'l': Lost}

func verdictsOf(letters string) []Verdict {
	verdicts := make([]Verdict, len(letters))
	for i := range verdicts {
		verdicts[i] = verdictByInitial[letters[i]]
	}
	return verdicts
}

// Verdict returns that of the batch's message i. If it is [Undecided], call
// [Consumer.Admit] in the message's turn.
func (a *Admission) Verdict(i int) Verdict { return verdictByInitial[a.verdicts[i]] }

// Seed returns the seed of the follow-up ids of the batch's message i.
func (a *Admission) Seed(i int) string {
	if a.seeds == nil {
		return a.consumer.settings.Name
	}
	return a.seeds[i]
}

// Guard returns the guard that the query opened, or nil.
func (a *Admission) Guard() *txguard.Guard { return a.consumer.settings.Guard.Opened(a.guard) }

// BatchGuard names a second guard, which the admission of a batch always opens,
// since format 1 closes it.
const BatchGuard = "postern_batch"

// Admit decides on a message that its batch's admission left undecided.
func (c *Consumer) Admit(tx Tx, a *Arrival) (Verdict, error) {
	return scanVerdict(tx.QueryRow(c.admissions[admissionForm{}], append(a.args(c.settings.Name), nil)...))
}

// Seed goes before the handler of a message that had no [Admission], and returns the
// seed of its follow-up ids.
func (c *Consumer) Seed(tx Tx, name Name, root string) (string, error) {
	seeds, err := c.seeds(tx, []Name{name}, root)
	return seeds[0], err
}

func (c *Consumer) seeds(tx Tx, names []Name, root string) (seeds []string, err error) {
	var begun string
	sources, ids := nameArrays(names)
	err = tx.QueryRow(c.sql(`SELECT @schema@.inbox_begin($1::text, $2::text, $3::text, $4::text)`), c.settings.Name, sources, ids, pg.Null(root)).Scan(&begun)
	seeds, unread := c.allSeeds(begun, len(names))
	return seeds, cmp.Or(err, unread)
}

// allSeeds is readSeeds that always returns n.
func (c *Consumer) allSeeds(begun string, n int) ([]string, error) {
	seeds, err := c.readSeeds(begun, n)
	if seeds == nil {
		seeds = slices.Repeat([]string{c.settings.Name}, n)
	}
	return seeds, err
}

// namedSQL is true of the consumer $1's row for the source $2 and the id $3.
const namedSQL = `event_id = $3::text AND consumer = ` + presentName + ` AND source_service = $2::text`

// Skip records an admitted message as skipped. aggregate is the one whose version it
// has advanced, if any.
func (c *Consumer) Skip(tx Tx, name Name, aggregate string) error {
	return tx.Exec(c.sql(`WITH skipped AS (UPDATE @schema@.inbox_event SET status = 'SKIPPED' WHERE `+namedSQL+`)
		SELECT @schema@.inbox_unapply(@schema@.inbox_present_name($1::text), $4::text) WHERE $4::text <> ''`),
		c.settings.Name, name.Source, name.ID, aggregate)
}

// Withdraw deletes the records that this transaction's [Admission] made of some messages.
func (c *Consumer) Withdraw(tx Tx, names []Name) error {
	if len(names) == 0 {
		return nil
	}
	sources, ids := nameArrays(names)
	return tx.Exec(c.sql(`SELECT @schema@.inbox_withdraw($1::text, $2::text::text[], $3::text::text[])`), c.settings.Name, sources, ids)
}

// Revoke takes back a record that a handler committed, so that its message can be parked.
func (c *Consumer) Revoke(tx Tx, name Name) error {
	const where = ` WHERE ` + namedSQL + ` AND status IN ('PROCESSED', 'SKIPPED', 'GIVEN_UP')`
	// Only the deletion of a finished row counts as forgetting.
	for _, statement := range [...]string{`UPDATE @schema@.inbox_event SET processed_at = NULL` + where, `DELETE FROM @schema@.inbox_event` + where} {
		if err := tx.Exec(c.sql(statement), c.settings.Name, name.Source, name.ID); err != nil {
			return err
		}
	}
	return nil
}
