package core_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// renamed returns a rig on the same outbox and sink whose route is "new", formerly "main".
func (r *rig) renamed() *rig {
	next := *r
	next.route.Name, next.route.Formerly = "new", r.route.Name
	return &next
}

func TestARenamedRouteSendsItsOldBacklogFirst(t *testing.T) {
	t.Parallel()
	old := newRig(t)
	old.refuse(core.Permanent(errRefused), "b1", "c1")
	stop := old.start()
	old.add("a1", "b1", "b2", "c1", "c2")
	old.awaitCount(4, "outbox_parked")
	old.WaitStatus("a1", "PUBLISHED")
	stop()
	old.Request("discard", "c1")
	old.bulk("old", 5000, "'a'", 1)
	late := old.begin("d1")
	next := old.renamed()
	next.add("a2", "b3")
	old.add("a3") // from a writer that has yet to be deployed

	old.refuse(core.Permanent(errRefused), "b1")
	next.start()
	next.WaitStatus("a3", "PUBLISHED")
	require.NoError(t, late.Commit(t.Context()))
	next.WaitStatus("d1", "PUBLISHED")
	next.WaitStatus("b3", "HELD")
	require.Equal(t, "(new,b1)", next.column("b3", "route, blocked_by"))
	require.Equal(t, "(main,DISCARDED)", next.column("c1", "route, status"))
	old.refuse(nil)
	next.Request("retry", "b1")
	require.Len(t, next.await(t, 5008), 5008)
	next.requireOrder(t)
	require.Equal(t, 1, next.tried("a1"), "what the old name had delivered is not sent again")
	require.Equal(t, 2, next.count("outbox WHERE route = 'main'"))
	for _, m := range next.messages()[1:] {
		require.Equal(t, "new", m.Route)
	}
}

func TestARenameKeepsOrderThroughARollingDeploy(t *testing.T) {
	t.Parallel()
	old := newRig(t)
	old.start()
	old.add("a0")
	old.WaitStatus("a0", "PUBLISHED")
	next := old.renamed()
	next.start()
	next.awaitCount(1, "outbox_route WHERE route = 'new' AND holder IS NOT NULL")
	want := []string{"a0"}
	for i := 1; i <= 40; i++ {
		want = append(want, fmt.Sprint("a", i))
		[]*rig{old, next}[i%2].add(want[i])
	}
	later := old.begin("a42")
	next.add("a41")
	want = append(want, "a41", "a42")
	require.NoError(t, later.Commit(t.Context()))
	require.Equal(t, want, next.logged())
	require.Equal(t, want, next.await(t, len(want)))
	require.Len(t, next.messages(), len(want))
}

func TestAFormerNameGivenLateStillBringsItsEvents(t *testing.T) {
	t.Parallel()
	old := newRig(t)
	old.add("a1", "a2", "b1")
	next := old.renamed()
	next.route.Formerly = ""
	stop := next.start()
	next.add("b1")
	next.awaitCount(1, "outbox_event WHERE status = 'PUBLISHED'")
	stop()

	old.exec(`WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('', '', '') RETURNING id)
		INSERT INTO postern.outbox_pause SELECT 'main', id FROM op`)
	relay, _ := outboxtest.StartRelay(t, old.URL, old.renamed().config())
	awaitUnready(t, relay, "paused under its former name")
	old.exec(`DELETE FROM postern.outbox_pause`)
	require.Equal(t, []string{"b1", "a1", "a2"}, next.await(t, 3))
	next.WaitStatus("a2", "PUBLISHED")
	require.Equal(t, 1, next.tried("b1"))
}

func TestAFormerNameMustBeTakenBackFromDebezium(t *testing.T) {
	t.Parallel()
	old := newRig(t)
	old.add("a1")
	old.exec(`INSERT INTO postern.outbox_cdc VALUES ('main', 'slot', 'active', 1000)`)
	relay, _ := outboxtest.StartRelay(t, old.URL, old.renamed().config())
	awaitUnready(t, relay, "is handed to Debezium")
	require.Empty(t, old.ids())
	old.exec(`DELETE FROM postern.outbox_cdc`)
	require.Equal(t, []string{"a1"}, old.await(t, 1))
}

func TestAFormerNameMustNotBeInUse(t *testing.T) {
	t.Parallel()
	for _, routes := range [][]core.Route{
		{{Name: "a", Formerly: "a"}},
		{{Name: "a", Formerly: "b"}, {Name: "b"}},
		{{Name: "a", Formerly: "c"}, {Name: "b", Formerly: "c"}},
	} {
		_, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: routes})
		require.ErrorContains(t, err, "is used twice")
	}
}

func TestADuplicateIsKnownUnderTheFormerName(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	first := core.Event{ID: "first", Type: "T", AggregateID: "a", AggregateVersion: 1}
	o.Enqueue([]core.Route{{Name: "old"}}, first)
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "new", Formerly: "old"}}})
	require.NoError(t, err)
	sameVersion, next := first, first
	sameVersion.ID, next.ID, next.AggregateVersion = "other", "next", 2
	require.NoError(t, pgx.BeginFunc(t.Context(), o.Pool, func(tx pgx.Tx) error {
		for _, events := range [][]core.Event{
			{{ID: "first", Type: "U"}}, {sameVersion}, {next, first}, {{ID: "first", Type: "U", Headers: map[string]string{"a": "b"}}},
		} {
			require.ErrorIs(t, writer.Enqueue(t.Context(), core.Pgx(tx), events...), core.ErrDuplicate)
		}
		return writer.Enqueue(t.Context(), core.Pgx(tx), next)
	}))
	require.Equal(t, []string{"first", "next"}, testenv.Value[[]string](t, o.URL, `SELECT array_agg(id ORDER BY position) FROM postern.outbox`))
}
