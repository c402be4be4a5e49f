package dashboard_test

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

var (
	countLink = regexp.MustCompile(`data-count="(\d+)" href="([^"]*)"`)
	total     = regexp.MustCompile(`data-total="(\d+)"`)
)

// stageEverything leaves events in every state that a count can have, none of which moves on.
func stageEverything(t *testing.T) *opstest.Rig {
	r := opstest.New(t)
	replay := func(route string) {
		_, err := r.Client.Replay(t.Context(), ops.Change{Filter: ops.Filter{Route: route}, Audit: opstest.Audit, Confirm: opstest.Yes})
		require.NoError(t, err)
	}
	r.PutMany("unserved", "u", 20)
	r.PutMany("down", "w", 9)
	stop := r.Serve("unserved", "down")
	r.WaitCounts("unserved", ops.Counts{})
	r.WaitCounts("down", ops.Counts{})
	stop()
	replay("unserved")
	replay("down")
	r.Put("down", "x1", "y1")
	r.Outage("down")
	r.WaitCounts("down", ops.Counts{Pending: 11})

	r.Fail(opstest.Refusal("order 1 has no price"), "a1", "b1", "command")
	r.Fail(opstest.Refusal("unknown currency"), "c1")
	r.Fail(&core.Failure{Kind: core.KindPermanent, Code: "too large", Err: opstest.ErrRefused.Err}, "d1")
	r.Fail(opstest.ErrFlaky, "e1")
	ids := []string{"a1", "a2", "a3", "b1", "c1", "d1", "e1", "e2", "f1"}
	r.Put("quotes", ids...)
	r.Enqueue(r.Routes("quotes"), core.Event{Type: "Later", Payload: []byte("{}"), AvailableAt: time.Now().Add(time.Hour)})
	r.Command("workflow", "command", "order-1", "")
	r.Serve("quotes", "workflow")
	c, _ := r.Consume(inbox.Config{Name: "orders", Retry: core.RetryPolicy{Backoff: []time.Duration{time.Hour}}})
	r.Receive(c, ids...)
	reused := inboxtest.Message("f1", "f")
	reused.Body = []byte("another")
	r.Handle(c, reused)
	r.WaitCounts("quotes", ops.Counts{Failed: 1, Dead: 4, Held: 3, Scheduled: 1})
	r.WaitCounts("workflow", ops.Counts{Dead: 1})
	r.Put("paused", "p1", "p2")
	_, err := r.Client.Pause(t.Context(), ops.Target{Route: "paused"}, opstest.Audit)
	require.NoError(t, err)
	_, err = r.Client.Pause(t.Context(), ops.Target{Route: "unserved", Tenant: "many"}, opstest.Audit)
	require.NoError(t, err)

	checks, err := reconcile.New(r.URL, reconcile.Config{PendingAfter: time.Millisecond, StuckAfter: time.Millisecond})
	require.NoError(t, err)
	defer checks.Close()
	_, err = checks.Once(t.Context())
	require.NoError(t, err)
	return r
}

func TestEveryCountLeadsToItsEvents(t *testing.T) {
	t.Parallel()
	root := dashboardtest.Serve(t, dashboardtest.Operator, stageEverything(t).Client)
	for page, least := range map[string]int{"overview": 20, "trouble": 14, "findings": 14} {
		_, body := fetch(t, root+page, nil)
		links := countLink.FindAllStringSubmatch(body, -1)
		assert.GreaterOrEqual(t, len(links), least, page)
		for _, link := range links {
			address := html.UnescapeString(link[2])
			status, found := fetch(t, root+address, nil)
			require.Equal(t, http.StatusOK, status, address)
			assert.Equal(t, fmt.Sprintf("data-total=%q", link[1]), total.FindString(found), "%s: %s", page, address)
		}
	}
}

func TestOpenPagesShareAReport(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
	r.Put("quotes", "a1")
	for _, page := range []string{"overview", "findings"} {
		fetch(t, root+page, nil)
	}
	r.Client.Close()
	for _, page := range []string{"overview", "trouble", "findings"} {
		status, _ := fetch(t, root+page, nil, "Postern-Refresh", "1")
		assert.Equal(t, http.StatusOK, status, "a refresh of %s needs no database", page)
	}
	status, body := fetch(t, root+"overview?hours=6", nil, "Postern-Refresh", "1")
	assert.Equal(t, http.StatusOK, status)
	assert.Regexp(t, `(?s)No relay serves.*The charts could not be read`, body)
	status, _ = fetch(t, root+"overview", nil)
	assert.Equal(t, http.StatusServiceUnavailable, status, "opening it does")
}
