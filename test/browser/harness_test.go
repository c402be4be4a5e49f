// Package browser drives the dashboard in headless Chromium.
package browser

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

//go:embed testdata/layout.js
var layoutFaults string

// chromium is the one process that all tests share. It can reach loopback alone.
var chromium struct {
	once sync.Once
	ctx  context.Context
	stop context.CancelFunc
	err  error
}

func TestMain(m *testing.M) {
	status := m.Run()
	if chromium.stop != nil {
		chromium.stop()
	}
	os.Exit(status)
}

func startChromium(path string) {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	chromium.ctx, _ = chromedp.NewContext(ctx) //nolint:fatcontext // It lasts until stop.
	chromium.stop, chromium.err = stop, chromedp.Do(chromium.ctx)
}

// browser is a window with cookies of its own. It fails the test if a page does not fit
// it, logs an error or loads something from elsewhere.
type browser struct {
	t      *testing.T
	ctx    context.Context
	width  int64
	status int64
}

// atBothWidths runs a test on a desktop and on a phone, in parallel.
func atBothWidths(t *testing.T, test func(t *testing.T, b *browser)) {
	t.Helper()
	for name, width := range map[string]int64{"desktop": 1280, "phone": 390} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBrowser(t, width))
		})
	}
}

func newBrowser(t *testing.T, width int64) *browser {
	t.Helper()
	chromium.once.Do(func() { startChromium(testenv.Tool(t, "chromium")) })
	require.NotNil(t, chromium.ctx, "Chromium is not installed")
	require.NoError(t, chromium.err)
	ctx, cancel := chromedp.NewContext(chromium.ctx, chromedp.WithNewBrowserContext())
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(width, 720)))

	var mu sync.Mutex
	var complaints []string
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		if text := complaint(event); text != "" {
			complaints = append(complaints, text)
		}
	}))
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(t, complaints)
	})
	ctx, cancel = context.WithTimeout(ctx, 4*testenv.Patience)
	t.Cleanup(cancel)
	return &browser{t: t, ctx: ctx, width: width, status: http.StatusOK}
}

// complaint leaves out failed requests: load checks a page's status, and a server may
// stop before the window closes.
func complaint(event any) string {
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if u, err := url.Parse(e.Request.URL); err != nil || u.Hostname() != "127.0.0.1" {
			return "a request for " + e.Request.URL
		}
	case *log.EventEntryAdded:
		if e.Entry.Source != "network" {
			return e.Entry.Text
		}
	case *runtime.EventExceptionThrown:
		return e.ExceptionDetails.Text
	}
	return ""
}

// another returns a colleague's window of the same width.
func (b *browser) another() *browser { return newBrowser(b.t, b.width) }

// expect sets the status of the next page, which is otherwise 200.
func (b *browser) expect(status int64) { b.status = status }

// load runs steps that lead to a new page.
func (b *browser) load(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, steps...)
	require.NoError(b.t, err)
	require.Equal(b.t, b.status, response.Status, "%s\n%s", response.URL, b.text("body"))
	b.status = http.StatusOK
	assert.Empty(b.t, b.read(layoutFaults), response.URL)
}

func (b *browser) open(address string) { b.t.Helper(); b.load(chromedp.Navigate(address)) }

// click clicks what leads to a new page.
func (b *browser) click(selector string) { b.t.Helper(); b.load(chromedp.Click(b.find(selector))) }

// enter submits a field's form with the keyboard.
func (b *browser) enter(selector string) {
	b.t.Helper()
	b.load(chromedp.SendKeys(b.find(selector), "\r"))
}

// press clicks what stays on the page.
func (b *browser) press(selector string) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, chromedp.Click(b.find(selector))))
}

// fill replaces the value of a field.
func (b *browser) fill(selector, value string) {
	b.t.Helper()
	b.find(selector)
	b.read(fmt.Sprintf("document.querySelector(%q).value = %q", selector, value))
}

// find fails at once where Chromium would wait for an element to appear.
func (b *browser) find(selector string) chromedp.CSS {
	b.t.Helper()
	if b.read(fmt.Sprintf("document.querySelector(%q)?.checkVisibility()", selector)) != "true" {
		require.FailNow(b.t, "the page shows no "+selector, b.text("body"))
	}
	return chromedp.CSS(selector)
}

// text returns what the matching elements show, a line each.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.read(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join('\n')`, selector))
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	n, err := strconv.Atoi(b.read(fmt.Sprintf("document.querySelectorAll(%q).length", selector)))
	require.NoError(b.t, err)
	return n
}

// read returns the value of a JavaScript expression.
func (b *browser) read(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err)
	return value
}

// await waits until a JavaScript expression is true.
func (b *browser) await(expression string) {
	b.t.Helper()
	testenv.Eventually(b.t, expression, func() bool { return b.read("Boolean("+expression+")") == "true" })
}

// prefer chooses the light or the dark theme.
func (b *browser) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b.t, err)
}

// shoot saves a screenshot in each theme, if `go test -artifacts` is to keep them.
func (b *browser) shoot(name string) {
	b.t.Helper()
	if flag.Lookup("test.artifacts").Value.String() != "true" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		b.prefer(scheme)
		image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%d-%s.png", name, b.width, scheme)), image, 0o600))
	}
}
