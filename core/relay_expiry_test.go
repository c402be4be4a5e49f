package core_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
)

// addExpiring commits events, of which those whose ids end in "!" expire after a time.
func (r *rig) addExpiring(after time.Duration, events ...core.Event) {
	for i, e := range events {
		if strings.HasSuffix(e.ID, "!") {
			events[i].ExpiresAt = time.Now().Add(after)
		}
	}
	r.Enqueue([]core.Route{r.route}, events...)
}

func TestAnEventThatExpiredInTheLogIsLoggedAndNotSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.addExpiring(-time.Second, named("a1", "a2!", "a3")...)
	r.addExpiring(-time.Second, core.Event{ID: "unordered!", Type: "Test"})
	r.addExpiring(time.Hour, named("a4!")...)
	r.exec("SELECT postern.enqueue('main', 't', 'T', '', id => 'sql!', expires_at => now())")
	var log bytes.Buffer
	cfg := r.config()
	cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
	stop := r.StartRelay(cfg)
	r.awaitCount(3, "outbox_event WHERE status = 'EXPIRED' AND attempt_count = 0 AND published_at IS NULL")
	require.Equal(t, []string{"a1", "a3", "a4!"}, r.await(t, 3))
	assert.WithinDuration(t, time.Now().Add(time.Hour), r.messages()[2].ExpiresAt, time.Minute)
	r.Request("replay", "a2!")
	r.awaitCount(0, "outbox_request")
	stop()
	assert.Equal(t, "EXPIRED", r.Status("a2!"))
	assert.Equal(t, 3, strings.Count(log.String(), "event expired"))
	assert.Contains(t, log.String(), "event_id=a2!")
}

func TestAParkedEventExpiresAndReleasesItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.failWith(func(m *core.Message) error {
		return map[string]error{
			"failed!": core.Retryable(errRefused), "dead!": core.Permanent(errRefused), "blocker": core.Permanent(errRefused),
			"put-off!": core.Deferred(errRefused, time.Now().Add(time.Hour)),
		}[m.ID]
	})
	r.addExpiring(2*time.Hour, append(named("failed!", "f2", "dead!", "d2", "blocker", "b-held!", "b3", "put-off!"), delayed(time.Hour, "timer!")...)...)
	r.start()
	r.awaitCount(9, "outbox_parked")
	r.exec("UPDATE postern.outbox_parked SET expires_at = now() WHERE expires_at IS NOT NULL")
	require.ElementsMatch(t, []string{"f2", "d2"}, r.await(t, 2))
	require.Equal(t, 5, r.count("outbox_event WHERE status = 'EXPIRED'"))
	assert.Equal(t, "(1,t)", r.column("dead!", "attempt_count, last_error_message IS NOT NULL"))
	assert.Equal(t, "(HELD,blocker)", r.column("b3", "status, blocked_by"))
	assert.False(t, r.does("reschedule('timer!', now())"))
}

func TestAnEventExpiresInMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.failWith(func(*core.Message) error { return core.Unavailable(errors.New("down")) })
	r.start()
	r.addExpiring(500*time.Millisecond, named("a1!", "a2", "b1", "b2!", "b3", "c1!")...)
	r.awaitCount(3, "outbox_event WHERE status = 'EXPIRED'")
	r.failWith(nil)
	require.ElementsMatch(t, []string{"a2", "b1", "b3"}, r.await(t, 3))
	r.requireOrder(t)
}
