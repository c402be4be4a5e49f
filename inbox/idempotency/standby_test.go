package idempotency_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestNoResponseIsReplayedBeforeTheSynchronousStandbyHasIt(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	f := fixtureAt(t, primary.URL)
	h := guarded(f, f.beginSQL, idempotency.HTTPConfig{}, func(http.ResponseWriter, *http.Request) {})
	standby := primary.StartSyncStandby()
	standby.Stop()
	answers := make(chan int)
	send := func(then string) {
		go func() { answers <- post(h, "ann", "key", "/pay", "").Code }()
		testenv.Eventually(t, "a commit to wait for the standby", func() bool {
			return testenv.Value[int](t, primary.URL, `SELECT count(`+then+`) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) > 0
		})
	}
	send("pg_terminate_backend(pid)")
	require.Equal(t, http.StatusServiceUnavailable, <-answers)
	testenv.Eventually(t, "the effect to show", func() bool { return testenv.Value[int](t, primary.URL, `SELECT count(*) FROM effect`) == 1 })
	send("pid")
	standby.Start()
	require.Equal(t, http.StatusOK, <-answers)
}
