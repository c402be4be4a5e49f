package dashboard_test

import (
	"html"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

var because = url.Values{"reason": {"why"}}

// openForm opens a repair's page, and returns the address that its form posts to,
// relative to the dashboard.
func openForm(t *testing.T, address string) string {
	t.Helper()
	status, body := fetch(t, address, nil)
	require.Equal(t, http.StatusOK, status, body)
	return html.UnescapeString(regexp.MustCompile(`method="post" action="([^"]*)"`).FindStringSubmatch(body)[1])
}

// failingLines has the DEAD events a1 and b1, and behind each one that will die too.
func failingLines(t *testing.T) *opstest.Rig {
	t.Helper()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "a1", "a2", "b1", "b2")
	r.Put("q", "a1", "a2", "b1", "b2")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 2, Held: 2})
	return r
}

func TestFormPostedAgainChangesNothing(t *testing.T) {
	t.Parallel()
	r := failingLines(t)
	root, otherInstance := dashboardtest.Serve(t, dashboardtest.Operator, r.Client), dashboardtest.Serve(t, dashboardtest.Operator, opstest.Client(t, r.URL, ops.Config{}))
	const page = "repair?action=discard&status=dead"
	mine, colleagues := openForm(t, root+page), openForm(t, root+page)
	_, body := fetch(t, root+mine, because)
	require.Contains(t, body, "2 of 2")
	r.WaitCounts("q", ops.Counts{Dead: 2})

	for _, address := range []string{root + mine, root + colleagues, otherInstance + mine} {
		_, body = fetch(t, address, because)
		assert.Contains(t, body, "already")
		assert.Contains(t, body, "on-call")
	}
	assert.Equal(t, 1, r.Inbox.Count("postern.operation"))
	assert.Equal(t, "DEAD DEAD", r.Status("a2")+" "+r.Status("b2"))
}

func TestStaleFormLeavesWhatItDidNotShow(t *testing.T) {
	t.Parallel()
	r := failingLines(t)
	root, otherInstance := dashboardtest.Serve(t, dashboardtest.Operator, r.Client), dashboardtest.Serve(t, dashboardtest.Operator, opstest.Client(t, r.URL, ops.Config{}))
	form := openForm(t, root+"repair?action=discard&status=dead")
	r.Request("discard", "a1")
	r.WaitStatus("a2", "DEAD")

	status, body := fetch(t, otherInstance+form, because)
	assert.Equal(t, http.StatusConflict, status)
	assert.Contains(t, body, "nothing has changed")
	_, body = fetch(t, root+form, because)
	assert.Contains(t, body, "1 of 2")
	assert.Equal(t, "DEAD DISCARDED", r.Status("a2")+" "+r.Status("b1"))
}

func TestDoubleClickedReplayIsOneOperation(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	r.Serve("q")
	r.WaitStatus("a1", "PUBLISHED")
	root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
	for round := 1; round <= 2; round++ {
		form := openForm(t, root+"repair?action=replay&id=a1")
		click := func() {
			status, body := fetch(t, root+form, because)
			assert.Equal(t, http.StatusOK, status)
			assert.Contains(t, body, "1 of 1")
			assert.NotContains(t, body, "nothing changed")
		}
		var clicks sync.WaitGroup
		for range 3 {
			clicks.Go(click)
		}
		clicks.Wait()
		r.WaitCounts("q", ops.Counts{})
		click()
		r.WaitCounts("q", ops.Counts{})
		assert.Equal(t, round, r.Inbox.Count("postern.operation"))
		assert.Len(t, r.Sent(), 1+round)
	}
}

func TestCancelStaysInTheDashboard(t *testing.T) {
	t.Parallel()
	root := dashboardtest.Serve(t, dashboardtest.Operator, failingLines(t).Client)
	for back, want := range map[string]string{
		"event?id=a1": "event?id=a1", root + "trouble": "trouble", "//elsewhere.invalid/search?type=T": "search?type=T",
		"": "search?status=dead", "https://elsewhere.invalid": "search?status=dead", "javascript:search": "search?status=dead",
		`/\elsewhere.invalid`: "search?status=dead", "repair?action=discard": "search?status=dead",
	} {
		_, body := fetch(t, root+"repair?action=retry&status=dead&back="+url.QueryEscape(back), nil)
		assert.Contains(t, body, `id="back" href="`+want+`"`, back)
	}
}
