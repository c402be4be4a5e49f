package ops_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

func TestLeastGrantsSufficeForARoutesRepairs(t *testing.T) {
	t.Parallel()
	r := deadAndUnserved(t)
	r.Inbox.Exec(`REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern FROM PUBLIC`)
	as := func(accesses ...migrations.Access) string {
		role, url := testenv.Role(t, r.URL, string(accesses[0]))
		for _, access := range accesses {
			grants, err := migrations.Grants("", access, role)
			require.NoError(t, err)
			testenv.Exec(t, r.URL, grants)
		}
		return url
	}
	reader := opstest.Client(t, as(migrations.Reader), ops.Config{})
	_, err := reader.Pause(t.Context(), ops.Target{Route: "q"}, opstest.Audit)
	require.ErrorContains(t, err, "postern migrate grants")
	_, err = reader.Retry(t.Context(), byID(ops.Outbox, "a1"))
	require.ErrorContains(t, err, "postern migrate grants")

	operator := opstest.Client(t, as(migrations.Operator, migrations.Reader), ops.Config{})
	r.Put("spare", "s1")
	_, err = operator.RetireRoute(t.Context(), "spare", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	_, err = operator.RenameRoute(t.Context(), "q", "old", opstest.Audit)
	require.NoError(t, err)

	route := core.Route{Name: "new", Formerly: "old", Transport: r}
	r.Put("old", "d1")
	_, stop := outboxtest.StartRelay(t, as(migrations.Relay), core.RelayConfig{Routes: []core.Route{route, {Name: "other", Formerly: "spare", Transport: r}}})
	r.WaitStatus("d1", "PUBLISHED")
	changes(t, 1, operator.Replay, byID(ops.Outbox, "s1"))
	r.WaitStatus("s1", "PUBLISHED")
	r.WaitCounts("new", ops.Counts{})
	stop()
	assert.ElementsMatch(t, []string{"a1", "a2", "d1", "s1"}, r.Sent())

	changes(t, 2, operator.Erase, byFilter(ops.Filter{AggregateID: "a"}))
	deleted, err := operator.Retain(t.Context(), ops.Cleanup{Outbox: time.Microsecond, Confirm: func([]string) bool { return true }})
	require.NoError(t, err)
	assert.EqualValues(t, 3, deleted.Outbox, "all but the log's highest row")
}
