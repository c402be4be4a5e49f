package inboxdb

import (
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Lineage is what renames have made of a consumer's name.
type Lineage struct {
	// Original is the consumer's first name, which seeds its follow-up ids.
	Original string
	// Successor is the present name, if this is a former one.
	Successor string
	// Predecessor is the name that rows are still moving from.
	Predecessor string
	// Operation is the last rename to this name.
	Operation int64
}

// ReadLineage answers for any name, used or not.
func ReadLineage(tx *bounded.Tx, name string) (l Lineage, err error) {
	err = tx.Row(`SELECT coalesce(original, name), coalesce(successor, ''), coalesce(predecessor, ''), coalesce(operation_id, 0)
		FROM (SELECT @name::text AS name) n LEFT JOIN @schema@.inbox_lineage ON consumer = name`,
		bounded.Args{"name": name}).Scan(&l.Original, &l.Successor, &l.Predecessor, &l.Operation)
	return l, err
}

// Successors returns the present name for each former one.
func Successors(tx *bounded.Tx) (map[string]string, error) {
	return bounded.Value[map[string]string](tx, `SELECT json_object_agg(consumer, successor) FROM @schema@.inbox_lineage WHERE successor IS NOT NULL`, nil)
}

// AwaitHandlers waits for the consumers' open transactions, and keeps them from
// beginning another until tx ends.
func AwaitHandlers(tx *bounded.Tx, consumers ...string) error {
	for _, name := range slices.Sorted(slices.Values(consumers)) {
		if _, err := tx.Exec(`SELECT pg_advisory_xact_lock(@schema@.inbox_lock_id(@name::text, ''))`, bounded.Args{"name": name}); err != nil {
			return err
		}
	}
	return nil
}

// Rename gives all that is stored for a consumer to another name.
type Rename struct {
	From, To string
	// Started is the database's time when it began.
	Started time.Time
}

// CountParked counts the parked messages that are yet to move.
func (r Rename) CountParked(tx *bounded.Tx) (int64, error) {
	return bounded.Value[int64](tx, `SELECT count(*) FROM @schema@.inbox_parked WHERE consumer = @from`, bounded.Args{"from": r.From})
}

// Begin leads the old name to the new, and holds the consumer. It follows [AwaitHandlers]
// for both. original is the old name's [Lineage.Original].
func (r Rename) Begin(tx *bounded.Tx, original string, operation int64) error {
	return tx.ExecAll(bounded.Args{"from": r.From, "to": r.To, "original": original, "operation": operation},
		`UPDATE @schema@.inbox_lineage SET successor = @to WHERE successor = @from`,
		`DELETE FROM @schema@.inbox_lineage WHERE consumer IN (@from, @to)`,
		`INSERT INTO @schema@.inbox_lineage (consumer, original, successor, predecessor, held, operation_id)
		 VALUES (@from, @original, @to, NULL, false, NULL), (@to, @original, NULL, @from, true, @operation::bigint)`,
		moveConsumerSQL, movePauseSQL, moveBookmarksSQL, copyPolicySQL)
}

// RenameProgress is how far a rename has got. Its caller stores it after each step.
type RenameProgress struct {
	// Stage names one of renameStages, and After is its last key.
	Stage string  `json:"stage,omitempty"`
	After *string `json:"after,omitempty"`
	// Seed is what the new name made follow-up ids from until the rename.
	Seed string `json:"seed"`
	// Twice counts the events that both names had processed.
	Twice        int64    `json:"twice,omitempty"`
	TwiceSamples []string `json:"twice_samples,omitempty"`
}

// renamePage is how many rows, of any consumer, one step goes through.
const renamePage = 2000

// Step moves the next page. It returns how many parked messages that was, and
// whether there is more to do.
func (r Rename) Step(tx *bounded.Tx, progress *RenameProgress) (parked int64, more bool, err error) {
	at := max(0, slices.IndexFunc(renameStages, func(s renameStage) bool { return s.name == progress.Stage }))
	stage := renameStages[at]
	p := &page{tx: tx, condition: "true", progress: progress,
		args: bounded.Args{"from": r.From, "to": r.To, "seed": progress.Seed, "started": r.Started, "after": progress.After}}
	if progress.After != nil {
		p.condition = stage.key + ` > @after::` + stage.keyType
	}
	var last *string // nil on a stage's last page
	if stage.table != "" {
		last, err = bounded.Value[*string](tx, p.sql(fmt.Sprintf(`SELECT (SELECT %s FROM @schema@.%s WHERE @page@ ORDER BY 1 OFFSET %d LIMIT 1)::text`,
			stage.key, stage.table, renamePage)), p.args)
		if err != nil {
			return 0, false, err
		}
	}
	progress.After, more = last, last != nil || at+1 < len(renameStages)
	if last != nil {
		p.condition, p.args["last"] = p.condition+` AND `+stage.key+` <= @last::`+stage.keyType, last
	} else if more {
		progress.Stage = renameStages[at+1].name
	}
	// Each join is a lookup for each row of the page, whatever the statistics say.
	if _, err := tx.Exec(`SELECT set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)`, nil); err != nil {
		return 0, false, err
	}
	err = stage.run(p)
	return p.parked, more, err
}
