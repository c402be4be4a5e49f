package main

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

// daemon is a command that runs until it is stopped.
type daemon struct {
	t    *testing.T
	stop func()

	mu     sync.Mutex
	output strings.Builder
}

func (d *daemon) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.output.Write(p)
}

func (d *daemon) text() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.output.String()
}

func startDaemon(t *testing.T, databaseURL string, args ...string) *daemon {
	d := &daemon{t: t}
	ctx, cancel := context.WithCancel(context.Background())
	status := make(chan int, 1)
	a := &app{stdout: d, stderr: d, getenv: func(string) string { return "" }}
	go func() { status <- a.run(ctx, append(args, "--database-url", databaseURL)) }()
	d.stop = sync.OnceFunc(func() {
		cancel()
		assert.Zero(t, <-status, d.text())
	})
	t.Cleanup(d.stop)
	return d
}

// await returns what a pattern's group matches, once the daemon has printed it.
func (d *daemon) await(pattern string) string {
	d.t.Helper()
	expression := regexp.MustCompile(pattern)
	testenv.Eventually(d.t, "the command to print "+pattern, func() bool { return expression.MatchString(d.text()) })
	return expression.FindStringSubmatch(d.text())[1]
}

func getPage(t *testing.T, address string) (status int, body string) {
	response, err := http.Get(address)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func TestDashboardNeedsItsToken(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	id := o.Enqueue([]core.Route{{Name: "quotes"}}, core.Event{Type: "T", Payload: []byte("card-4242")})[0]
	root := startDaemon(t, o.URL, "dashboard").await(`(http://127\.0\.0\.1:\S+)\n`)
	other := startDaemon(t, o.URL, "dashboard", "--listen", ":0", "--payloads", "--read-only").await(`(http://127\.0\.0\.1:\S+)\n`)
	own, err := url.Parse(root)
	require.NoError(t, err)
	foreign, err := url.Parse(other)
	require.NoError(t, err)
	const repair = "repair?action=retry&status=dead"

	for address, want := range map[string]int{
		root: 200, root + "style.css": 200, root + repair: 200, other + repair: 403,
		"http://" + own.Host + "/": 403, "http://" + own.Host + "//search": 403, "http://" + own.Host + foreign.Path: 403,
	} {
		status, _ := getPage(t, address)
		assert.Equal(t, want, status, address)
	}
	_, hidden := getPage(t, root+"event?id="+id)
	assert.Contains(t, hidden, "hidden")
	assert.NotContains(t, hidden, "card-4242")
	_, shown := getPage(t, other+"event?id="+id)
	assert.Contains(t, shown, "card-4242")
}

func TestServersRefuseToStartWrongly(t *testing.T) {
	t.Parallel()
	unmigrated := testenv.Database(t)
	for _, tt := range []struct {
		args   string
		status int
		want   string
	}{
		{"dashboard", 1, "run: postern migrate"},
		{"dashboard --listen 0.0.0.0:0", 2, "loopback"},
		{"dashboard --listen 8080", 2, "loopback"},
		{"relay --route r=" + testenv.AMQPURL(t) + " --listen 9464", 2, "HOST:PORT"},
		{"relay --route r=" + testenv.AMQPURL(t) + " --listen 127.0.0.1:0", 1, "run: postern migrate"},
	} {
		var output daemon
		a := &app{stdout: &output, stderr: &output, getenv: func(string) string { return "" }}
		assert.Equal(t, tt.status, a.run(t.Context(), append(strings.Fields(tt.args), "--database-url", unmigrated)), tt.args)
		assert.Contains(t, output.text(), tt.want)
	}
}

func TestRelayServesMetricsAndHealth(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	link, viaLink := proxy.ForURL(t, o.URL)
	relay := startDaemon(t, viaLink, "relay", "--route", "quotes="+testenv.AMQPURL(t)+"?exchange=", "--listen", "127.0.0.1:0")
	root := "http://" + relay.await(`listen=(\S+)\n`)
	answers := func(path string, status int, pattern string) {
		t.Helper()
		testenv.Eventually(t, path+" to answer "+pattern, func() bool {
			got, body := getPage(t, root+path)
			return got == status && regexp.MustCompile(pattern).MatchString(body)
		})
	}
	o.Enqueue([]core.Route{{Name: "quotes", Topic: testenv.Name("no_queue")}}, core.Event{Type: "T"})
	answers("/readyz", 200, "ok")
	answers("/metrics", 200, `postern_route_events\{.*status="failed"\} 1`)
	answers("/metrics", 200, `postern_relay_failures_total\{.*route="quotes"\} \d`)

	link.Cut()
	answers("/readyz", 503, "not ok")
	answers("/livez", 200, "ok")
	answers("/metrics", 200, `postern_database_up\S+ 0`)
	link.Restore()
	answers("/readyz", 200, "ok")
}
