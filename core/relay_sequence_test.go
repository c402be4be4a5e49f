package core_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestEventsAreDeliveredWhateverSetsTheSequenceBack(t *testing.T) {
	t.Parallel()
	const retained = `DELETE FROM postern.outbox WHERE id <> 'old100';`
	for name, reset := range map[string]string{
		"truncate":            `TRUNCATE postern.outbox RESTART IDENTITY CASCADE`,
		"restart":             `ALTER SEQUENCE postern.outbox_position RESTART`,
		"setval":              retained + `SELECT setval('postern.outbox_position', 30040)`,
		"logical replication": retained + `ALTER SEQUENCE postern.outbox_position RESTART; ALTER SEQUENCE postern.outbox_floor RESTART`,
		"every sequence to 1": `DELETE FROM postern.outbox; SELECT setval(seqrelid, 1) FROM pg_sequence`,
	} {
		for _, running := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", relay running: ", running), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.exec(`SELECT setval('postern.outbox_position', 30000)`)
				stop := r.start()
				r.bulk("old", 100, "'a'", 1)
				r.WaitStatus("old100", "PUBLISHED")
				if !running {
					stop()
				}
				r.exec(reset)
				r.add("a1")
				r.bulk("new", 149, "'a'", 1)
				if !running {
					require.Equal(t, 150, r.count(`outbox_event WHERE status = 'PENDING'`))
					r.start()
				}
				require.Len(t, r.await(t, 250), 250)
				r.requireOrder(t)
			})
		}
	}
}

// setBothBack takes the floor back with the sequence, which leaves a writer no sign of it.
func (r *rig) setBothBack(position string) {
	r.exec(`SELECT setval('postern.outbox_floor', setval('postern.outbox_position', ` + position + `) + 2)`)
}

func TestAClashOfPositionsIsNoDuplicate(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
		r, want := newRig(t), []string{"a1", "a2"}
		r.add(want...)
		for _, ids := range [][]string{{"b1"}, {"c1", "c2"}, {"d1"}} {
			r.setBothBack("(SELECT max(position) - 1 FROM postern.outbox)")
			tx := r.begin()
			if run(t, tx, "SET TRANSACTION ISOLATION LEVEL "+level); ids[0] == "d1" {
				run(t, tx, enqueueSQL("d1"))
			} else {
				r.addIn(tx, ids...)
			}
			require.NoError(t, tx.Commit(t.Context()))
			want = append(want, ids...)
			r.add(ids[0] + " next")
			want = append(want, ids[0]+" next")
		}
		require.Equal(t, want, r.logged())
	}
}

func TestAPositionInAnOldHoleMovesBehindItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.add("a1")
	require.NoError(t, r.begin("a0").Rollback(t.Context()))
	r.add("a2", "a3")
	r.setBothBack("1")
	r.add("a4")
	require.Equal(t, []string{"a1", "a2", "a3", "a4"}, r.logged())
}

// No relay has read these logs, and no check at commit moves these events.
func TestAHoleInAnUnreadBacklogIsNeverGivenOutAgain(t *testing.T) {
	t.Parallel()
	const versioned = `SELECT postern.enqueue('main', 't', 'T', '', id => 'a4', aggregate_id => 'a', aggregate_version => 1)`
	for name, statements := range map[string][]string{
		"versioned":       {versioned},
		"repeatable read": {"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", enqueueSQL("a4")},
	} {
		for _, backlog := range []int{0, 1500} {
			t.Run(fmt.Sprint(name, ", backlog ", backlog), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.add("a1")
				require.NoError(t, r.begin("a0").Rollback(t.Context()))
				r.bulk("bulk", backlog, "NULL", 0)
				r.add("a2", "a3")
				r.exec(`SELECT setval('postern.outbox_position', 1)`)
				tx := r.begin()
				run(t, tx, statements...)
				require.NoError(t, tx.Commit(t.Context()))
				require.Equal(t, []string{"a1", "a2", "a3", "a4"}, r.logged())
			})
		}
	}
}

func TestAMoveThatClashesStillCommits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	later := r.begin("a1")
	r.add("a0")
	rival := r.begin("b1")
	r.setBothBack("2")
	committed := make(chan error, 1)
	go func() { committed <- later.Commit(context.Background()) }()
	r.awaitRowWait()
	require.NoError(t, rival.Commit(t.Context()))
	require.NoError(t, <-committed)
	require.Equal(t, []string{"a0", "b1", "a1"}, r.logged())
}

// Once a relay has listed a gap's suspects it may drop the gap, so nobody else may get into it.
func TestAListedGapIsNeverGivenOutAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.add("a1")
	require.NoError(t, r.begin("a0").Rollback(t.Context()))
	r.add("a2")
	r.setBothBack("1")
	r.exec(`SELECT postern.outbox_suspects()`)
	r.add("b1")
	require.Equal(t, []string{"a1", "a2", "b1"}, r.logged())
}

func TestAClashMovesNoOtherTransactionsRow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.add("a1", "a2")
	r.setBothBack("1")
	late := r.begin("b1")
	r.bulk("bulk", 11_000, "NULL", 0)
	require.NoError(t, late.Commit(t.Context()))
	require.Equal(t, "2", r.column("a2", "position"))
}

func TestACachedPositionIsRefusedWithTheRepair(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.add("a1")
	r.WaitStatus("a1", "PUBLISHED")
	r.exec(`ALTER SEQUENCE postern.outbox_position CACHE 20`)
	slow := r.begin("a2")
	require.NoError(t, slow.Commit(t.Context()))
	require.NoError(t, r.begin("a3").Commit(t.Context()))
	r.WaitStatus("a3", "PUBLISHED")
	r.awaitCount(0, "outbox_gap")

	_, err := slow.Conn().Exec(t.Context(), enqueueSQL("a4"))
	const repair = `ALTER SEQUENCE "postern".outbox_position CACHE 1 INCREMENT 1 NO CYCLE`
	require.ErrorContains(t, err, repair)
	require.NotEqual(t, "23505", pg.SQLState(err))
	r.exec(repair)
	_, err = slow.Conn().Exec(t.Context(), enqueueSQL("a4"))
	require.NoError(t, err)
	require.Equal(t, []string{"a1", "a2", "a3", "a4"}, r.await(t, 4))
}

func TestNothingIsSentBeforeTheSynchronousStandbyHasIt(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	r := rigOn(t, outboxtest.At(t, primary.URL))
	standby := primary.StartSyncStandby()
	// As a relay's role might be set up, for speed and for quiet.
	relay, _ := outboxtest.StartRelay(t, primary.URL+"&synchronous_commit=off&client_min_messages=error", core.RelayConfig{Routes: []core.Route{r.route}})
	r.add("a1")
	r.WaitStatus("a1", "PUBLISHED")
	standby.Stop()

	cancelWait := func(application string) {
		testenv.Eventually(t, application+" to wait for the standby", func() bool {
			return testenv.Value[int](t, r.URL, `SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity
				WHERE wait_event = 'SyncRep' AND application_name = $1`, application) > 0
		})
	}
	committed := make(chan error, 1)
	go func(tx pgx.Tx) { committed <- tx.Commit(context.Background()) }(r.begin("a2"))
	cancelWait("")
	require.NoError(t, <-committed)
	cancelWait("postern relay")
	awaitUnready(t, relay, "the wait for the synchronous standbys was cancelled")
	awaitUnready(t, relay, "which may be down")
	require.Equal(t, []string{"a1"}, r.ids())

	standby.Start()
	require.Equal(t, []string{"a1", "a2"}, r.await(t, 2))
}
