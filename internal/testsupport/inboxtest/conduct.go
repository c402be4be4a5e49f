package inboxtest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// Conduct is what a handler does between two writes, ignoring every error, and
// what must become of its message. A step is SQL, or the name of a method.
type Conduct struct {
	Steps   []string
	Returns error
	// Want is the status and code. On database/sql it is WantSQL, if that is set.
	Want, WantSQL string
}

// The states of a message whose handler ended its transaction.
const (
	Ended   = "FAILED transaction_ended"
	Escaped = "DEAD transaction_ended"
)

// Conducts are the ways in which a handler treats its transaction.
var Conducts = map[string]Conduct{
	"Commit":              {Steps: []string{"Commit"}, Want: Ended},
	"Commit, then fails":  {Steps: []string{"Commit"}, Returns: errPoison, Want: Ended},
	"Commit, then skips":  {Steps: []string{"Commit"}, Returns: inbox.ErrSkip, Want: Ended},
	"Rollback":            {Steps: []string{"Rollback"}, Want: Ended},
	"Rollback, permanent": {Steps: []string{"Rollback"}, Returns: core.Permanent(errPoison), Want: "DEAD permanent"},
	"raw commit":          {Steps: []string{"COMMIT"}, Want: Ended, WantSQL: Escaped},
	"raw end, chained":    {Steps: []string{"END AND CHAIN"}, Want: Ended, WantSQL: Escaped},
	"raw rollback":        {Steps: []string{"ROLLBACK"}, Want: Escaped},
	"raw rollback, fails": {Steps: []string{"ROLLBACK"}, Returns: errPoison, Want: Escaped},
	"raw rollback, exits": {Steps: []string{"ROLLBACK", "Goexit"}, Want: Escaped},
	"a new transaction":   {Steps: []string{"ROLLBACK; BEGIN"}, Want: Escaped},
	"close all":           {Steps: []string{"CLOSE ALL"}, Want: Escaped},
	"close all, commit":   {Steps: []string{"CLOSE ALL", "COMMIT"}, Want: Escaped},
	"immediate":           {Steps: []string{"SET CONSTRAINTS ALL IMMEDIATE"}, Want: "PROCESSED"},
	"immediate, Commit":   {Steps: []string{"SET CONSTRAINTS ALL IMMEDIATE", "Commit"}, Want: Ended},
	"savepoint":           {Steps: []string{"SAVEPOINT s", "SELECT 1/0", "ROLLBACK TO s"}, Want: "PROCESSED"},
	"hidden error":        {Steps: []string{"SELECT 1/0"}, Want: "FAILED error"},
	"Goexit":              {Steps: []string{"Goexit"}, Want: "FAILED panic"},
	"joined skip":         {Returns: errors.Join(errPoison, inbox.ErrSkip), Want: "FAILED error"},
	"two wrapped":         {Returns: fmt.Errorf("%w: %w", inbox.ErrSkip, errPoison), Want: "FAILED error"},
	"wrapped skip":        {Returns: errors.Join(nil, fmt.Errorf("dull: %w", inbox.ErrSkip)), Want: "SKIPPED"},
}

// Act takes one of a conduct's steps. A transaction whose methods chain, as GORM's
// do, takes it with those.
func Act[Tx any](ctx context.Context, native Tx, tx core.Tx, step string) {
	chained, chains := any(native).(interface {
		Commit() Tx
		Rollback() Tx
		Exec(string, ...any) Tx
	})
	pgxTx, isPgx := any(native).(pgx.Tx)
	switch {
	case step == "Goexit":
		runtime.Goexit()
	case step == "Rollback" && chains:
		chained.Rollback()
	case step == "Rollback":
		_ = tx.Rollback()
	case step == "Commit" && chains:
		chained.Commit()
	case step == "Commit" && isPgx:
		_ = pgxTx.Commit(ctx)
	case step == "Commit":
		_ = any(native).(interface{ Commit() error }).Commit()
	case chains:
		chained.Exec(step)
	default:
		_, _ = tx.ExecContext(ctx, step)
	}
}

// Misbehave runs each conduct alone, as a retry, and in the middle of a batch. native says
// that the pool is pgx's own.
func Misbehave[Tx any](t *testing.T, db *DB, pool inbox.Database[Tx], native bool) {
	handler := func(ctx context.Context, tx Tx, e core.Event) error {
		if e.Type == "Parked" && db.Count(`postern.inbox_parked WHERE event_id = $1`, e.ID) == 0 {
			return core.Permanent(errPoison)
		}
		c := Conducts[e.AggregateID]
		_, _ = CoreTx(pool, tx).ExecContext(ctx, EffectSQL, e.ID)
		for _, step := range c.Steps {
			Act(ctx, tx, CoreTx(pool, tx), step)
		}
		_, _ = CoreTx(pool, tx).ExecContext(ctx, EffectSQL, e.ID)
		return c.Returns
	}
	var single, batched []inbox.Message
	for name := range Conducts {
		single = append(single, Message("alone "+name, "", "aggregateid", name, "partitionkey", "a"+name),
			Message("retry "+name, "", "aggregateid", name, "partitionkey", "r"+name, "type", "Parked"))
		for _, m := range [][2]string{{"before ", ""}, {"batch ", name}, {"after ", ""}} {
			batched = append(batched, Message(m[0]+name, m[0]+name, "aggregateid", m[1], "tenantid", name))
		}
	}
	singly, inBatches := NewBacklog(single...), db.Queue(batched...)
	Start(t, pool, inbox.Config{BatchSize: 10}, handler, inBatches)
	Start(t, pool, inbox.Config{Name: "single"}, handler, singly)
	inBatches.Wait(t)
	singly.Wait(t)
	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked WHERE event_type = 'Parked'`)
	testenv.Eventually(t, "the retries", func() bool { return db.Count(`postern.inbox_parked WHERE next_attempt_at <= now()`) == 0 })

	for name, c := range Conducts {
		want := c.Want
		if !native && c.WantSQL != "" {
			want = c.WantSQL
		}
		for _, path := range []string{"alone ", "retry ", "batch ", "before ", "after "} {
			id, want := path+name, want
			if path == "before " || path == "after " && name != "close all, commit" {
				want = "PROCESSED"
			}
			db.WaitCount(1, `postern.inbox_event WHERE event_id = $1`, id)
			if name == "close all, commit" && path == "retry " { // It is out of inbox_parked for a moment.
				db.WaitStatus(id, "DEAD")
			}
			assert.Equal(t, []string{want}, db.Strings(`SELECT concat_ws(' ', e.status, p.last_error_code)
				FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id) WHERE event_id = $1`, id), id)
			switch effects := db.Count(`effect WHERE label = $1`, id); {
			case want == "PROCESSED" || want == "SKIPPED":
				assert.Equal(t, 2, effects, id)
			case want == Escaped && (!native || name == "close all, commit"):
				assert.LessOrEqual(t, effects, 2, "%s must not be repeated", id)
			default:
				assert.Zero(t, effects, id)
			}
		}
	}
}

// MisbehaveTogether gives each conduct a batch of three, whose second event sets it off.
func MisbehaveTogether[Tx any](t *testing.T, db *DB, pool inbox.Database[Tx], native bool) {
	var messages []inbox.Message
	for name := range Conducts {
		for _, m := range [][2]string{{"before", ""}, {"cause", name}, {"after", ""}} {
			id := m[0] + ":" + strings.ReplaceAll(name, " ", "_")
			messages = append(messages, Message(id, id, "aggregateid", m[1], "tenantid", name))
		}
	}
	source := db.Queue(messages...)
	StartBatch(t, pool, inbox.Config{}, func(ctx context.Context, tx Tx, events []core.Event) (err error) {
		for _, e := range events {
			for _, step := range Conducts[e.AggregateID].Steps {
				Act(ctx, tx, CoreTx(pool, tx), step)
			}
			if c := Conducts[e.AggregateID]; c.Returns != nil {
				err = c.Returns
			}
		}
		_ = ApplyAll(ctx, CoreTx(pool, tx), events)
		return err
	}, source)
	source.Wait(t)

	for name, c := range Conducts {
		if !native && c.WantSQL != "" {
			c.Want = c.WantSQL
		}
		for _, place := range []string{"before", "cause", "after"} {
			id, want := place+":"+strings.ReplaceAll(name, " ", "_"), c.Want
			if place != "cause" && want != Escaped {
				want = "PROCESSED"
			}
			assert.Equal(t, []string{want}, db.Strings(`SELECT concat_ws(' ', e.status, p.last_error_code)
				FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id) WHERE event_id = $1`, id), id)
			switch effects := db.Count(`effect WHERE label = $1`, id); want {
			case "PROCESSED", "SKIPPED":
				assert.Equal(t, 1, effects, id)
			case Escaped:
				assert.LessOrEqual(t, effects, 1, "%s must not be repeated", id)
			default:
				assert.Zero(t, effects, id)
			}
		}
	}
}
