package inbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestHandlerThatNeverReturnsFailsLive(t *testing.T) {
	t.Parallel()
	entered, release := make(chan struct{}), make(chan struct{})
	c, _ := inboxtest.New(t).Start(inbox.Config{Timeout: time.Hour}, func(context.Context, pgx.Tx, core.Event) error {
		close(entered)
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return nil
	}, listOf(message("1", "a")))
	<-entered

	// At these times a poll that is under way looks stuck too.
	within, after := time.Now().Add(time.Hour+4*time.Minute), time.Now().Add(time.Hour+6*time.Minute)
	testenv.Eventually(t, "a slow handler to count as live", func() bool { return c.LiveAt(within) == nil })
	require.ErrorContains(t, c.LiveAt(after), "a handler or hook has not returned")
	close(release)
	testenv.Eventually(t, "an idle consumer to be live", func() bool { return c.LiveAt(after.Add(time.Hour)) == nil })
}
