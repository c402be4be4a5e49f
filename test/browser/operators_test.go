package browser

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

// serveApplication returns the address of the dashboard inside an application, whose
// sign-in takes any name. All but a guest may repair.
func serveApplication(t *testing.T, client *ops.Client) string {
	t.Helper()
	const path = "/admin/tools/events/"
	handler, err := dashboard.New(dashboard.Config{Client: client, Logger: testenv.Logger(t), Authorize: func(r *http.Request) (dashboard.Access, error) {
		user, err := r.Cookie("user")
		if err != nil {
			return dashboard.Access{}, errors.New("not signed in")
		}
		return dashboard.Access{Actor: user.Value, Repair: user.Value != "guest"}, nil
	}})
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /login", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><form method="post"><input name="user"></form>`)
	})
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "user", Value: r.FormValue("user"), HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, path, http.StatusSeeOther)
	})
	mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		if _, err := r.Cookie("user"); err != nil {
			http.Redirect(w, r, "/login", http.StatusSeeOther)
			return
		}
		handler.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + path
}

func (b *browser) signIn(root, user string) {
	b.t.Helper()
	b.open(root + "trouble")
	require.Equal(b.t, "/login", b.read("location.pathname"))
	b.fill("[name=user]", user)
	b.enter("[name=user]")
	b.click("nav a[href=trouble]")
}

func TestTwoOperatorsBehindASignInRepairAGroupOnce(t *testing.T) {
	t.Parallel()
	atBothWidths(t, func(t *testing.T, first *browser) {
		r := opstest.New(t)
		r.Fail(opstest.ErrRefused, "a1")
		r.Block("orders", 2) // Once a0 is discarded, a1 joins its group.
		root, second := serveApplication(t, r.Client), first.another()
		first.signIn(root, "day-shift")
		second.signIn(root, "night-shift")
		first.click(".discard")
		second.click(".discard")

		assert.Contains(t, first.confirm("a test order"), "1 of 1")
		r.WaitStatus("a1", "DEAD")
		assert.Regexp(t, `(?s)already recorded.*by day-shift`, second.confirm("junk"))
		assert.Equal(t, "DEAD", r.Status("a1"))
		assert.Equal(t, 1, r.Inbox.Count("postern.operation"))
		second.click("#back")
		assert.Equal(t, root+"trouble", second.read("location.href"))

		second.open(root + "../../../login")
		second.fill("[name=user]", "guest")
		second.enter("[name=user]")
		second.click("nav a[href=search]")
		assert.Equal(t, "2 events", second.text("#total"))
		assert.Zero(t, second.count(".retry, .discard, .replay"))
	})
}
