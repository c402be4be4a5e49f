package api

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

type checked interface {
	Ready() error
	Live() error
}

func TestRelayAndConsumerReportHealthAlike(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, *opstest.Rig, string) (checked, func(context.Context) error){
		"relay": func(t *testing.T, r *opstest.Rig, url string) (checked, func(context.Context) error) {
			relay, err := core.NewRelay(url, core.RelayConfig{Routes: r.Routes("q"), Logger: testenv.Logger(t)})
			require.NoError(t, err)
			return relay, relay.Run
		},
		"consumer": func(t *testing.T, _ *opstest.Rig, url string) (checked, func(context.Context) error) {
			c, err := inbox.New(inbox.Pgx(inboxtest.Pool(t, url, 2)), inbox.Config{Name: "c", Logger: testenv.Logger(t)}, inboxtest.Apply)
			require.NoError(t, err)
			return c, func(ctx context.Context) error { return c.Run(ctx) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			network, url := proxy.ForURL(t, r.URL)
			c, run := open(t, r, url)
			expect := func(when string, ready, live bool) {
				t.Helper()
				testenv.Eventually(t, "readiness "+when, func() bool { return (c.Ready() == nil) == ready })
				require.Equal(t, live, c.Live() == nil, "liveness %s", when)
			}
			expect("before Run", false, false)
			stop := testenv.Background(t, run)
			expect("while running", true, true)
			network.Cut()
			expect("without the database", false, true)
			network.Restore()
			expect("after the outage", true, true)
			stop()
			expect("after Run", false, false)
		})
	}
}
