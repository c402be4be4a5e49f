package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestEveryDestinationTakesLimits(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	d := destinations{app: &app{getenv: func(string) string { return "" }}, databaseURL: testenv.Database(t), logger: testenv.Logger(t)}
	t.Cleanup(d.close)
	for _, scheme := range []string{"kafka", "debezium+kafka", "amqp", "http", "redis", "camunda+http"} {
		route, err := d.open("q", scheme+"://"+server.Listener.Addr().String()+"#rate=2.5&concurrency=3&lane-rate=30/m&lane-concurrency=1")
		require.NoError(t, err, scheme)
		assert.Equal(t, core.Limit{Rate: 2.5, Concurrency: 3}, route.Limit, scheme)
		assert.Equal(t, core.Limit{Rate: 0.5, Concurrency: 1}, route.LaneLimit, scheme)
	}
	for _, scheme := range []string{"amqp", "http", "camunda+http"} {
		route, err := d.open("q", scheme+"://"+server.Listener.Addr().String()+"#concurrency=100")
		require.NoError(t, err, scheme)
		assert.Equal(t, 100, core.TraitsOf(route.Transport).Concurrency, scheme)
	}
	for _, option := range []string{"rate=", "rate=0", "rate=-1", "rate=NaN", "rate=Inf", "lane-rate=5/week", "lane-concurrency=1.5", "rat=1", "secret=x"} {
		_, err := d.open("q", "redis://"+server.Listener.Addr().String()+"#"+option)
		assert.ErrorContains(t, err, "option", option)
	}
}

func TestWebhookTakesPermanentStatuses(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	partner := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(partner.Close)
	sh := shellOn(t, r.URL)
	assert.Contains(t, sh.exits(2, "relay", "--route", "q="+partner.URL+"#permanent=4xx"), "must list HTTP statuses")
	r.Put("q", "a1")
	_, stop := sh.start("relay", "--route", "q="+partner.URL+"#permanent=422,404")
	r.Inbox.WaitCount(1, "postern.outbox_event WHERE status = 'DEAD' AND last_error_code = 'http_404'")
	stop()
}

func TestRelayKeepsToALanesRate(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	var mu sync.Mutex
	var last time.Time
	partner := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		last = time.Now()
	}))
	t.Cleanup(partner.Close)
	for i := range 6 {
		r.Put("q", fmt.Sprint("a", i))
	}
	began := time.Now()
	_, stop := shellOn(t, r.URL).start("relay", "--route", "q="+partner.URL+"#lane-rate=5")
	r.Inbox.WaitCount(6, "postern.outbox_event WHERE status = 'PUBLISHED'")
	stop()
	mu.Lock()
	defer mu.Unlock()
	assert.GreaterOrEqual(t, last.Sub(began), time.Second)
}
