package proxy_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

func TestFaults(t *testing.T) {
	var requests atomic.Int32
	serve := func(name string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			_, _ = io.WriteString(w, name)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	p, url := proxy.ForURL(t, serve("first"))
	get := func(timeout time.Duration) string {
		client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
		reply, err := client.Get(url)
		if err != nil {
			return "no reply"
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		return string(body)
	}
	const brief = 200 * time.Millisecond

	p.Cut()
	require.Equal(t, "no reply", get(testenv.Patience))
	p.Restore()
	p.BlackHole()
	require.Equal(t, "no reply", get(brief))
	require.Zero(t, requests.Load())

	p.Restore()
	p.DropReplies()
	testenv.Eventually(t, "a request to arrive", func() bool {
		require.Equal(t, "no reply", get(brief))
		return requests.Load() > 0
	})

	p.Restore()
	p.Latency(brief)
	start := time.Now()
	require.Equal(t, "first", get(testenv.Patience))
	require.Greater(t, time.Since(start), brief/2)

	p.Restore()
	p.SetUpstream(testenv.Addr(t, serve("second")))
	require.Equal(t, "second", get(testenv.Patience))
}
