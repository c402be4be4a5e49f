package inbox_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

// withDeferredTrigger makes each row of noted record, at commit, who wrote it and
// under which settings. pg_monitor stands for a role without rights in the schema.
func withDeferredTrigger(t *testing.T) *inboxtest.DB {
	db := inboxtest.New(t)
	db.Exec(`CREATE TABLE noted (label text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.effect (label) VALUES (concat_ws(' ', NEW.label, current_setting('role'), nullif(current_setting('app.tenant', true), '')));
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON noted INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
		GRANT ALL ON noted, effect, effect_n_seq TO pg_monitor`)
	return db
}

// inOneGo queues messages, and then lets one worker at them.
func inOneGo(t *testing.T, db *inboxtest.DB, handler inbox.Handler[pgx.Tx], messages ...inbox.Message) {
	source, resume := listOf(messages...), pause(db)
	db.Start(inbox.Config{Workers: 1, BatchSize: 50}, handler, source)
	source.waitDelivered(t)
	resume()
	source.waitAcked(t)
}

func TestSkipUnderTheHandlersRole(t *testing.T) {
	t.Parallel()
	db := withDeferredTrigger(t)
	c, _ := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		assert.NoError(t, exec(ctx, tx, e.ID))
		return inbox.ErrSkip
	})
	assert.Equal(t, inbox.Skipped, handle(t, c, message(`SET LOCAL ROLE pg_monitor; INSERT INTO noted VALUES ('a'); SET LOCAL search_path = ''`, "a")))
	assert.Equal(t, inbox.Skipped, handle(t, c, message(`SET LOCAL SESSION AUTHORIZATION pg_monitor`, "a")))
	assert.Equal(t, inbox.Failed, handle(t, c, message(`SET TRANSACTION READ ONLY`, "a")))
	assert.Equal(t, []string{"a pg_monitor"}, db.Effects())
	assert.Equal(t, 2, db.Count(`postern.inbox_event WHERE status = 'SKIPPED'`))
}

func TestNoBatchMixesTenants(t *testing.T) {
	t.Parallel()
	db := withDeferredTrigger(t)
	var messages []inbox.Message
	var want []string
	for i, tenant := range []string{"x", "y", "", "x", "y", "", "x", "y", ""} {
		messages = append(messages, message(strconv.Itoa(i), tenant+"key", "tenantid", tenant))
		want = append(want, map[bool]string{true: "t none", false: "t" + tenant + " none " + tenant}[tenant == ""])
	}
	inOneGo(t, db, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.Tenant != "" {
			assert.NoError(t, exec(ctx, tx, `SET LOCAL app.tenant = `+e.Tenant))
		}
		return exec(ctx, tx, `INSERT INTO noted VALUES ('t`+e.Tenant+`')`)
	}, messages...)
	assert.ElementsMatch(t, want, db.Effects())
	assert.Equal(t, 3, db.Count(`(SELECT DISTINCT xmin::text FROM effect) transactions`))
}

func TestAKeyKeepsItsOrderAcrossTenants(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var messages []inbox.Message
	for i := range 60 {
		messages = append(messages, message(fmt.Sprintf("%d %02d", i%4, i), strconv.Itoa(i%4), "tenantid", strconv.Itoa(i/5%3)))
	}
	inOneGo(t, db, apply, messages...)
	assert.Equal(t, db.Strings(`SELECT event_id FROM postern.inbox_event ORDER BY 1`), db.Strings(`SELECT label FROM effect ORDER BY left(label, 1), n`))
}

func TestARoleDoesNotReachTheRestOfABatch(t *testing.T) {
	t.Parallel()
	db := withDeferredTrigger(t)
	inOneGo(t, db, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "2" {
			return exec(ctx, tx, `SET LOCAL ROLE pg_monitor`)
		}
		return exec(ctx, tx, `INSERT INTO effect (label) VALUES (current_setting('role'))`)
	}, message("1", "a"), message("2", "a"), message("3", "a"), message("4", "a"))
	assert.Equal(t, []string{"none", "none", "none"}, db.Effects())
	assert.Equal(t, 1, db.Count(`(SELECT DISTINCT xmin::text FROM effect) transactions`))
}
