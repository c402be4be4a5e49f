// Package browser drives the dashboard in headless Chromium.
package browser

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// browser is a tab of headless Chromium that can reach loopback alone.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Tool(t, "chromium")),
		chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 4*testenv.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := browser{t, ctx}
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 720)))
	return b
}

// load runs steps that lead to a new page.
func (b browser) load(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, steps...)
	require.NoError(b.t, err)
	require.EqualValues(b.t, 200, response.Status, response.URL)
}

func (b browser) click(selector string) { b.t.Helper(); b.load(chromedp.Click(chromedp.CSS(selector))) }

func (b browser) read(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err)
	return value
}

// shoot saves a screenshot, which `go test -artifacts` keeps.
func (b browser) shoot(name, scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b.t, err)
	image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+"-"+scheme+".png"), image, 0o600))
}

func TestRepairInABrowser(t *testing.T) {
	t.Parallel()
	in := dashboardtest.Stage(t)
	root, b := dashboardtest.Serve(t, dashboardtest.Operator, in.Client), openBrowser(t)
	var mu sync.Mutex
	var complaints []string
	require.NoError(t, chromedp.Listen(b.ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(e.Request.URL, root) {
				complaints = append(complaints, "a request for "+e.Request.URL)
			}
		case *log.EventEntryAdded:
			complaints = append(complaints, e.Entry.Text)
		}
	}))

	dead := url.QueryEscape(in.Dead)
	for _, page := range []string{"overview", "trouble", "search", "event?id=" + dead, "trace?q=" + dead, "findings"} {
		b.load(chromedp.Navigate(root + page))
		name, _, _ := strings.Cut(page, "?")
		assert.Contains(t, b.read("document.body.innerText"), dashboardtest.Markup, name)
		assert.Equal(t, "0", b.read("document.querySelectorAll('.stored').length"), name)
		for scheme, background := range map[string]string{"light": "rgb(245, 246, 248)", "dark": "rgb(15, 18, 24)"} {
			b.shoot(name, scheme)
			assert.Equal(t, background, b.read("getComputedStyle(document.body).backgroundColor"))
		}
		require.NoError(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(390, 720)))
		assert.Equal(t, "true", b.read("document.documentElement.scrollWidth <= innerWidth"), "%s fits a phone", name)
		require.NoError(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(1280, 720)))
	}

	confirm := func(reason string) {
		require.NoError(t, chromedp.Do(b.ctx, chromedp.SendKeys(chromedp.CSS("[name=reason]"), reason)))
		b.shoot("repair", "light")
		b.click("#confirm")
		assert.Contains(t, b.read("document.querySelector('#done').innerText"), "1 of 1")
	}
	in.Mended.Store(true)
	b.click("nav a[href=trouble]")
	b.click(".retry[href*='route=']")
	confirm("the schema is mended")
	in.WaitStatus(in.Held, "PUBLISHED")

	b.click("nav a[href=trouble]")
	b.click(".discard[href*='consumer=']")
	confirm("a test order")
	b.click("nav a[href=trouble]")
	assert.Contains(t, b.read("document.body.innerText"), "No event is failed or dead")

	b.load(chromedp.SendKeys(chromedp.CSS("header input"), in.Held+"\r"))
	b.click(".timeline a.id")
	b.click(".replay")
	confirm("the consumer lost it")
	testenv.Eventually(t, "the replay", func() bool { return in.Sent.Load() == 4 })

	b.click("nav a[href=operations]")
	b.shoot("operations", "light")
	assert.Regexp(t, `(?s)replay.*on-call.*lost it.*discard.*test order.*retry.*is mended`, b.read("document.body.innerText"))
	mu.Lock()
	defer mu.Unlock()
	assert.Empty(t, complaints)
}
