package ops_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

var (
	renaming    = ops.Audit{Actor: "ann", Reason: "a new name"}
	errDeclined = core.Permanent(errors.New("declined"))
)

func renameConsumer(t *testing.T, c *ops.Client, from, to string) ops.Result {
	t.Helper()
	result, err := c.RenameConsumer(t.Context(), from, to, renaming, opstest.Yes)
	require.NoError(t, err)
	return result
}

func outcomeOf(t *testing.T, c *inbox.Consumer, id string) inbox.Outcome {
	t.Helper()
	outcome, err := c.Handle(t.Context(), inboxtest.Message(id, id[:1], "aggregateid", id[:1], "tenantid", "acme"))
	require.NoError(t, err)
	return outcome
}

// remember gives a consumer n finished events, from prefix1 on, as Receive would.
func remember(r *opstest.Rig, consumer, prefix string, n int) {
	r.Inbox.Exec(`INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash, tenant_id)
		SELECT $1, 'shop', $2 || g, 'Paid', 'PROCESSED', now(), sha256(convert_to($2 || g, 'UTF8')), 'acme' FROM generate_series(1, $3::integer) g`,
		consumer, prefix, n)
}

func TestRenamedConsumerStrandsNothingAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	old, stop := r.Consume(inbox.Config{Name: "old"})
	r.Fail(errDeclined, "a1", "c1", "e1")
	r.Receive(old, "a1", "a2", "b1", "c1", "c2", "d1", "e1", "f1")
	stop()
	// The new name has run: it finished c1, failed on d1 and e1, and repeated f1.
	r.Fail(nil, "c1")
	r.Fail(errDeclined, "d1")
	next, _ := r.Consume(inbox.Config{Name: "new"})
	r.Receive(next, "c1", "d1", "d2", "e1", "f1")

	_, err := r.Client.RenameConsumer(t.Context(), "old", "new", renaming, nil)
	require.ErrorIs(t, err, ops.ErrUnconfirmed)
	result := renameConsumer(t, r.Client, "old", "new")
	assert.Equal(t, [2]int64{5, 4}, [2]int64{result.Matched, result.Changed})
	assert.Contains(t, result.Notes, `Events that both names had processed before the rename: 1, such as "f1".`)

	r.Fail(nil, "a1", "d1", "e1")
	_, err = r.Client.Retry(t.Context(), ops.Change{Filter: ops.Filter{Consumer: "new", IDs: []string{"a1", "e1"}}, Audit: renaming})
	require.NoError(t, err)
	testenv.Eventually(t, "no parked message", func() bool { return r.Inbox.Count(`postern.inbox_parked`) == 0 })
	assert.Equal(t, inbox.Duplicate, outcomeOf(t, next, "b1"))
	assert.ElementsMatch(t, []string{"a1", "a2", "b1", "c1", "c2", "d1", "d2", "e1", "f1", "f1"}, r.Inbox.Effects())
	assert.Zero(t, r.Inbox.Count(`postern.inbox_cutoff`), "merging forgets nothing")

	status, err := r.Client.Status(t.Context())
	require.NoError(t, err)
	require.Len(t, status.Consumers, 1)
	assert.Equal(t, "new", status.Consumers[0].Name)
	_, err = r.Client.Pause(t.Context(), ops.Target{Consumer: "old"}, renaming)
	require.ErrorContains(t, err, `renamed to "new"`)
	assert.True(t, renameConsumer(t, r.Client, "old", "new").Repeat)
}

// A new table with a consumer's rows needs a row here, and a place in renameStages.
func TestRenameMovesEveryTable(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	role := testenv.Name("operator")
	r.Inbox.Exec(`CREATE ROLE ` + role)
	t.Cleanup(func() { testenv.Exec(t, r.Inbox.URL, `DROP OWNED BY `+role+`; DROP ROLE `+role) })
	for _, access := range []migrations.Access{migrations.Reader, migrations.Operator} {
		grants, err := migrations.Grants("", access, role)
		require.NoError(t, err)
		r.Inbox.Exec(grants)
	}
	for i, name := range []string{"old", "new"} {
		c, stop := r.Consume(inbox.Config{Name: name, SkipStale: true})
		r.Fail(errDeclined, "a1", "b1")
		r.Receive(c, "a1", "b1")
		r.Handle(c, inboxtest.Message("v1", "v", "aggregateid", "v", "aggregateversion", strconv.Itoa(7-i)))
		r.Handle(c, inboxtest.Message("v1", "v", "type", "Other"))
		stop()
		r.Inbox.Exec(`SELECT postern.inbox_discard(id) FROM postern.inbox_parked WHERE event_id = 'b1'`)
		r.Inbox.Exec(fmt.Sprintf(`
			INSERT INTO postern.inbox_attempt VALUES ('%[1]s', 'shop', 'x1');
			INSERT INTO postern.inbox_seed VALUES ('%[1]s', 'shop', 'x1', 'seed');
			INSERT INTO postern.inbox_cutoff VALUES ('%[1]s', '202%[2]d-01-01Z');
			INSERT INTO postern.inbox_tombstone VALUES ('%[1]s', postern.inbox_digest('shop', 'x1'), gen_random_uuid());
			INSERT INTO postern.inbox_bookmark VALUES ('%[1]s', 'group', 'topic', 0, 'id', 1);
			INSERT INTO postern.inbox_loss VALUES (DEFAULT, '%[1]s', 'kafka', 'topic', 0, 1, 2, 'expired', NULL, now());
			INSERT INTO postern.retention_policy VALUES ('inbox_event', '%[1]s', %[2]d, '%[2]d years', true, false, false, now())`, name, 2-i))
	}
	_, err := r.Client.Pause(t.Context(), ops.Target{Consumer: "old"}, renaming)
	require.NoError(t, err)
	rowsOf := append(r.Inbox.Strings(`SELECT 'postern.' || relname || ' WHERE consumer = $1' FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relnamespace = 'postern'::regnamespace AND relkind IN ('r', 'p') AND attname = 'consumer' AND relname <> 'inbox_lineage'`),
		`postern.retention_policy WHERE owner = $1 AND keep = '2 years'`)
	for _, rows := range rowsOf {
		require.NotZero(t, r.Inbox.Count(rows, "old"), "the test has put nothing in %s", rows)
	}

	// Onto a name that has a twin of each row, then onto one that has none.
	operator := opstest.Client(t, r.Inbox.URL+"&role="+role, ops.Config{})
	for _, names := range [][2]string{{"old", "new"}, {"new", "newer"}, {"newer", "old"}} {
		renameConsumer(t, operator, names[0], names[1])
		for _, rows := range rowsOf {
			assert.Zero(t, r.Inbox.Count(rows, names[0]), rows)
			assert.NotZero(t, r.Inbox.Count(rows, names[1]), rows)
		}
		assert.Equal(t, []string{"7 2022 1"}, r.Inbox.Strings(`SELECT concat_ws(' ', version, extract(year FROM deleted_until AT TIME ZONE 'UTC'),
			(SELECT count(*) FROM postern.inbox_conflict)) FROM postern.inbox_version, postern.inbox_cutoff`))
	}
}

func TestBothNamesRunThroughARename(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	old, _ := r.Consume(inbox.Config{Name: "old", BatchSize: 8})
	remember(r, "old", "m", 4500)
	r.Fail(errDeclined, "p1")
	r.Receive(old, "p1")

	var want []string
	var traffic sync.WaitGroup
	for _, key := range []string{"a", "b", "c"} {
		for i := range 30 {
			want = append(want, fmt.Sprint(key, i))
		}
		traffic.Go(func() {
			for i := range 30 {
				r.Receive(old, fmt.Sprint(key, i), fmt.Sprint("m", 1+i*150))
			}
		})
	}
	renameConsumer(t, r.Client, "old", "new")
	traffic.Wait()

	// The old name's instance retries, skips and pauses for the new name.
	r.Fail(nil, "p1")
	r.Inbox.Operate("retry", "p1")
	r.Inbox.WaitStatus("p1", "PROCESSED")
	r.Fail(inbox.ErrSkip, "s1")
	r.Receive(old, "s1")
	assert.Equal(t, 1, r.Inbox.Count(`postern.inbox_event WHERE consumer = 'new' AND status = 'SKIPPED'`))
	next, _ := r.Consume(inbox.Config{Name: "new"})
	r.Receive(next, want...)
	assert.ElementsMatch(t, append(want, "p1"), r.Inbox.Effects())
	assert.Zero(t, r.Inbox.Count(`postern.inbox_event WHERE consumer = 'old'`))
	assert.Equal(t, []string{"new"}, r.Inbox.Strings(`SELECT consumer FROM postern.inbox_progress`))

	// So do the statements of format 1.
	const admit = `SELECT postern.inbox_admit(ROW('old', 'shop', 'm7', 'Paid', 'm', sha256('m7'), 'acme', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL), false, false, '1000')`
	assert.Equal(t, []string{"duplicate"}, r.Inbox.Strings(admit))
	_, err := r.Client.Pause(t.Context(), ops.Target{Consumer: "new"}, renaming)
	require.NoError(t, err)
	_, err = r.Inbox.Pool.Exec(t.Context(), admit)
	require.ErrorContains(t, err, "paused")
}

func TestInterruptedRenameRemembersAndContinues(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	_, stop := r.Consume(inbox.Config{Name: "old"})
	stop()
	remember(r, "old", "m", 2500)
	r.Inbox.Exec(`INSERT INTO postern.inbox_cutoff VALUES ('old', '2020-01-01Z');
		INSERT INTO postern.inbox_tombstone VALUES ('old', postern.inbox_digest('shop', 't1'), postern.inbox_digest('Paid', 'acme', sha256('t1')));
		CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'interrupted'; END $$;
		CREATE TRIGGER fail BEFORE UPDATE OF consumer ON postern.inbox_event FOR EACH ROW WHEN (OLD.event_id = 'm999') EXECUTE FUNCTION fail()`)
	result, err := r.Client.RenameConsumer(t.Context(), "old", "new", renaming, opstest.Yes)
	require.ErrorContains(t, err, "postern operations continue")
	require.Equal(t, 1, r.Inbox.Count(`postern.inbox_event WHERE event_id = 'm998' AND consumer = 'old'`))
	_, err = r.Client.RenameConsumer(t.Context(), "new", "third", renaming, opstest.Yes)
	require.ErrorIs(t, err, ops.ErrRefused)

	next, _ := r.Consume(inbox.Config{Name: "new"})
	r.Receive(next, "m1", "m998", "t1", "n1")
	r.Inbox.Exec(`DROP TRIGGER fail ON postern.inbox_event`)
	again := renameConsumer(t, r.Client, "old", "new")
	assert.Equal(t, result.Operation, again.Operation)
	assert.Len(t, again.Notes, 1, "only what the count means")
	assert.Equal(t, []string{"n1"}, r.Inbox.Effects())
	assert.Equal(t, []string{"new 2502"}, r.Inbox.Strings(`SELECT consumer || ' ' || count(*) FROM postern.inbox_event GROUP BY consumer`))
}

func TestRenameReleasesWhatWaitedForTheOtherNamesVersions(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for _, run := range []struct {
		name     string
		versions []int
	}{{"old", []int{1, 2, 5}}, {"new", []int{3, 4}}} {
		c, stop := r.Consume(inbox.Config{Name: run.name, HoldEarly: true})
		for _, v := range run.versions {
			r.Handle(c, inboxtest.Message(fmt.Sprint("v", v), "v", "aggregateid", "v", "aggregateversion", strconv.Itoa(v)))
		}
		stop()
	}
	renameConsumer(t, r.Client, "old", "new")
	r.Consume(inbox.Config{Name: "new", HoldEarly: true})
	r.Inbox.WaitStatus("v5", "PROCESSED")
	assert.Equal(t, []string{"v1", "v2", "v3", "v4", "v5"}, r.Inbox.Effects())
}

func TestRenameRefuses(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`INSERT INTO postern.inbox_consumer VALUES ('a', now()), ('other', now())`)
	renameConsumer(t, r.Client, "a", "b")
	for names, want := range map[[2]string]error{
		{"b", "b"}: ops.ErrInvalid, {"", "c"}: ops.ErrInvalid, {"b", ""}: ops.ErrInvalid, {"b", "c\r"}: ops.ErrInvalid,
		{"typo", "c"}: ops.ErrNotFound, {"a", "c"}: ops.ErrNotFound, {"other", "a"}: ops.ErrRefused,
	} {
		_, err := r.Client.RenameConsumer(t.Context(), names[0], names[1], renaming, opstest.Yes)
		assert.ErrorIs(t, err, want, names)
	}
	_, err := r.Client.RenameConsumer(t.Context(), "b", "c", ops.Audit{DryRun: true}, opstest.Yes)
	require.NoError(t, err)
	assert.Equal(t, 1, r.Inbox.Count(`postern.operation`))
}

func TestFollowUpsAreSentAnewOnlyIfAsked(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	w, err := core.NewWriter(core.WriterConfig{Source: "orders", Routes: []core.Route{{Name: "payments"}}})
	require.NoError(t, err)
	start := func(name string) *inbox.Consumer {
		c, _ := r.Inbox.Start(inbox.Config{Name: name}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			_, err := tx.Exec(ctx, `SELECT postern.enqueue('ledger', 'ledger', 'Book', '')`)
			return errors.Join(err, w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "ChargeCard"}))
		})
		r.Inbox.WaitCount(1, "postern.inbox_consumer WHERE consumer = $1", name)
		return c
	}
	// again returns how many rows a second handling adds.
	again := func(c *inbox.Consumer, anew bool, ids ...string) int {
		before := r.Inbox.Count(`postern.outbox`)
		_, err := r.Client.Forget(t.Context(), ops.Change{Filter: ops.Filter{Consumer: c.Name(), IDs: slices.Clone(ids)}, Audit: renaming, Anew: anew})
		require.NoError(t, err)
		for _, id := range ids {
			require.Equal(t, inbox.Processed, outcomeOf(t, c, id))
		}
		return r.Inbox.Count(`postern.outbox`) - before
	}
	old, next := start("old"), start("new")
	r.Receive(old, "a1", "b1")
	r.Receive(next, "c1")
	assert.Equal(t, 0, again(old, false, "a1"))
	assert.Equal(t, 2, again(old, true, "a1"))
	assert.Equal(t, 2, again(old, true, "a1"))
	assert.Equal(t, 0, again(old, false, "a1", "b1"))

	renameConsumer(t, r.Client, "old", "new")
	assert.Equal(t, 0, again(next, false, "a1", "b1", "c1"), "a rename changes no id")
	renameConsumer(t, r.Client, "new", "newer")
	assert.Equal(t, 0, again(start("newer"), false, "a1", "b1", "c1"), "nor does a second")

	_, err = r.Client.Retry(t.Context(), ops.Change{Filter: ops.Filter{Consumer: "newer"}, Audit: renaming, Anew: true})
	require.ErrorIs(t, err, ops.ErrInvalid)
}

func TestATenantsPauseStopsNoOtherOnAnInstanceWithTheOldName(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Inbox.Start(inbox.Config{Name: "old"}, inboxtest.Apply)
	outcomeOf(t, c, "a1")
	renameConsumer(t, r.Client, "old", "new")
	_, err := r.Client.Pause(t.Context(), ops.Target{Consumer: "new", Tenant: "other"}, renaming)
	require.NoError(t, err)
	go func() { _, _ = c.Handle(t.Context(), inboxtest.Message("a2", "a")) }()
	r.Inbox.WaitStatus("a2", "PROCESSED")

	_, err = r.Inbox.Pool.Exec(t.Context(), `SELECT postern.inbox_admit_batch('old', '{}', '1000')`)
	require.ErrorContains(t, err, "paused", "format 1 cannot pause a tenant")
}
