package browser

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

// signIn is an application in front of a dashboard.
type signIn struct {
	root string
	// answer, if set, answers in the dashboard's place.
	answer atomic.Pointer[http.HandlerFunc]
}

func behindSignIn(t *testing.T, client *ops.Client) *signIn {
	inner, err := url.Parse(dashboardtest.Serve(t, dashboardtest.Operator, client))
	require.NoError(t, err)
	app, proxy := new(signIn), httputil.NewSingleHostReverseProxy(&url.URL{Scheme: inner.Scheme, Host: inner.Host})
	mux := http.NewServeMux()
	mux.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "1", HttpOnly: true})
		http.Redirect(w, r, dashboardtest.Prefix, http.StatusFound)
	})
	mux.HandleFunc(dashboardtest.Prefix, func(w http.ResponseWriter, r *http.Request) {
		if _, err := r.Cookie("session"); err != nil {
			http.Error(w, "sign in", http.StatusUnauthorized)
		} else if answer := app.answer.Load(); answer != nil {
			(*answer)(w, r)
		} else {
			r.Header.Del("Postern-Refresh") // The test would have to wait for the shared report to age.
			proxy.ServeHTTP(w, r)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	app.root = server.URL
	return app
}

// comeBack has the page refresh as it does when its tab is shown again.
func (b *browser) comeBack() {
	b.t.Helper()
	b.await("!busy")
	b.read(`document.dispatchEvent(new Event('visibilitychange'))`)
	b.await("!busy")
}

func TestARefreshKeepsOnesPlace(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := opstest.New(t)
		r.Block("quotes", 3)
		r.Put("zebras", "z1")
		app := behindSignIn(t, r.Client)
		b.open(app.root + "/login")
		b.fill("header input", "half an i")
		b.read(`(row = document.querySelector('tr[data-key=quotes]'), row.querySelector('.pause').focus(),
			scrollBy(0, row.getBoundingClientRect().top - 300), getSelection().selectAllChildren(row.querySelector('th a')))`)
		const place = `[Math.round(row.getBoundingClientRect().top), row.isConnected, getSelection(), document.activeElement.ariaLabel, document.querySelector('header input').value]`
		before := b.read(place)
		require.Contains(t, before, `true,quotes,Pause the route "quotes",half an i`)

		r.Put("apples", "b1")
		b.comeBack()
		assert.Equal(t, 3, b.count("#routes tbody tr"))
		assert.Equal(t, 3, b.count(".problem"))
		assert.Equal(t, before, b.read(place))

		b.read(`Object.defineProperty(document, 'hidden', {value: true, configurable: true})`)
		r.Put("bananas", "c1")
		b.comeBack()
		assert.Equal(t, 3, b.count("#routes tbody tr"), "a hidden tab asks for nothing")
		b.read(`delete document.hidden`)
		b.comeBack()
		assert.Equal(t, 4, b.count("#routes tbody tr"))
	})
}

func TestAFailedRefreshSaysWhy(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, b *browser) {
		r := opstest.New(t)
		r.Put("quotes", "a1")
		app := behindSignIn(t, r.Client)
		b.open(app.root + "/login")
		for _, failure := range []struct {
			want   string
			answer http.HandlerFunc
		}{
			{"sign-in has expired", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) }},
			{"status 502", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }},
			{"sign-in has expired", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }},
			{"does not answer", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
			{"sign-in has expired", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<main>Password</main>")) }},
		} {
			app.answer.Store(&failure.answer)
			b.comeBack()
			assert.Regexp(t, `Not refreshed since \d\d:\d\d:\d\d UTC.*`+failure.want, b.text("#stale"))
			assert.Contains(t, b.text("#routes"), "quotes")
		}
		b.shoot("signed-out")
		app.answer.Store(nil)
		b.comeBack()
		assert.Zero(t, b.count("#stale:not([hidden])"))
		r.Client.Close()
		b.comeBack()
		assert.Contains(t, b.text("#stale"), "The database could not be reached")
	})
}

func TestAPageOpenedWhileTheDatabaseIsDownComesBack(t *testing.T) {
	t.Parallel()
	r, b := opstest.New(t), newBrowser(t, 390)
	r.Put("quotes", "a1")
	app := behindSignIn(t, r.Client)
	closed := opstest.Client(t, r.URL, ops.Config{})
	closed.Close()
	down, err := url.Parse(dashboardtest.Serve(t, dashboardtest.Operator, closed))
	require.NoError(t, err)
	app.answer.Store(new(http.HandlerFunc(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: down.Scheme, Host: down.Host}).ServeHTTP)))
	b.expect(http.StatusServiceUnavailable)
	b.open(app.root + "/login")
	b.shoot("down")
	app.answer.Store(nil)
	b.comeBack()
	assert.Contains(t, b.text("#routes"), "quotes")
	assert.NotContains(t, b.text("main"), "could not be reached")

	answered := make(chan struct{})
	defer close(answered)
	app.answer.Store(new(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-answered })))
	b.await(`document.querySelector('#stale').innerText.includes('is slow')`)
}

func TestPausingNeedsNoScript(t *testing.T) {
	t.Parallel()
	r, b := opstest.New(t), newBrowser(t, 390)
	r.Put("quotes", "a1")
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	require.NoError(t, err)
	b.open(dashboardtest.Serve(t, dashboardtest.Operator, r.Client))
	assert.Contains(t, b.text("#live"), "Reload to refresh")
	b.click("#routes .pause")
	b.confirm("maintenance")
	assert.Equal(t, 1, r.Inbox.Count("postern.outbox_pause"))
}
