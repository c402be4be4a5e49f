package dashboard_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func TestTraceLinksOnlyWhatItsOwnDatabaseStores(t *testing.T) {
	t.Parallel()
	own, other := opstest.New(t), opstest.New(t)
	consumer, _ := own.Consume(inbox.Config{Name: "orders"})
	own.Receive(consumer, "a1")
	e := opstest.Event("a1")
	e.Source = own.Inbox.Strings("SELECT source_service FROM postern.inbox_event")[0]
	other.Enqueue(other.Routes("q"), e)
	_, err := own.Client.Forget(t.Context(), ops.Change{Filter: ops.Filter{Consumer: "orders"}, Audit: opstest.Audit, Confirm: opstest.Yes})
	require.NoError(t, err)
	named := func(url, name string) *ops.Client { return opstest.Client(t, url, ops.Config{Name: name}) }
	root := dashboardtest.Serve(t, dashboardtest.Operator, named(own.URL, "app"), named(other.URL, "app"), named(testenv.Database(t), "empty"))

	status, body := fetch(t, root+"trace?q=a1", nil)
	assert.Equal(t, http.StatusServiceUnavailable, status)
	for _, want := range []string{"<b>empty</b> could not be read", "in <bdi>app (2)</bdi>", "forget by tester", `href="operation?id=1"`} {
		assert.Contains(t, body, want)
	}
	assert.NotContains(t, body, `href="event?`)
}

func TestAnEventsPageTellsOfItsMoveAndExpiry(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`SELECT postern.enqueue('q', 'q', 'T', '', id => 'a1', available_at => '2998-01-01Z', expires_at => '2999-01-01Z');
		SELECT postern.reschedule('a1', '2998-06-01Z'), postern.cancel('a1')`)
	status, body := fetch(t, dashboardtest.Serve(t, dashboardtest.Operator, r.Client)+"event?id=a1", nil)
	assert.Equal(t, http.StatusOK, status)
	assert.Regexp(t, `(?s)>cancelled<.*id="moved".*id="expires">[^\n]*2999-01-01`, body)
	assert.NotContains(t, body, "Next attempt")
}
