package dashboard_test

import (
	"html"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops/dashboard"
)

func TestPauseAndResumeChangeOnlyWhatWasConfirmed(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("quotes", "a1")
	operator, reader := dashboardtest.Serve(t, dashboardtest.Operator, r.Client), dashboardtest.Serve(t, dashboard.Access{Actor: "guest"}, r.Client)
	for _, step := range []struct {
		address, form string
		status        int
		text          string
		pauses        int
	}{
		{reader + "pause?route=quotes&lane=a+b", "", http.StatusOK, "postern pause --route quotes --lane 'a b' --reason WHY", 0},
		{reader + "pause?route=quotes", "seen=none&reason=x", http.StatusForbidden, "not pause", 0},
		{operator + "pause", "", http.StatusBadRequest, "either a route or a consumer", 0},
		{operator + "resume?route=typo", "", http.StatusNotFound, `the routes are "quotes"`, 0},
		{operator + "pause?route=quotes", "seen=none&reason=+", http.StatusBadRequest, "needs a reason", 0},
		{operator + "pause?route=quotes", "seen=none&reason=x&lane=a&tenant=b", http.StatusBadRequest, "not both", 0},
		{operator + "pause?route=quotes", "seen=none&reason=x&tenant=Acme", http.StatusOK, `There is a tenant "acme"`, 0},
		{operator + "pause?route=quotes", "seen=none&reason=x", http.StatusOK, "is paused", 1},
		{operator + "pause?route=quotes", "seen=none&reason=x", http.StatusOK, "is already paused", 1},
		{operator + "resume?route=quotes", "seen=999&reason=x", http.StatusConflict, "not the pause that you were shown", 1},
	} {
		var form url.Values
		if step.form != "" {
			var err error
			form, err = url.ParseQuery(step.form)
			require.NoError(t, err)
		}
		status, body := fetch(t, step.address, form)
		assert.Equal(t, step.status, status, step)
		assert.Contains(t, html.UnescapeString(body), step.text, step)
		assert.Equal(t, step.pauses, r.Inbox.Count("postern.outbox_pause"), step)
		assert.Equal(t, step.pauses, r.Inbox.Count("postern.operation"), step)
	}
}
