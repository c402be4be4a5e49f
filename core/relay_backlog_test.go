package core_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// Each late writer has events all through the backlog, so when it commits some are in
// pages that have been taken, some in those on their way, and some in those to come.
func TestBacklogKeepsItsOrderWhileLateWritersCommit(t *testing.T) {
	t.Parallel()
	const stretches, stretch, writers = 30, 1000, 6
	for _, connections := range []int{1, 7} {
		t.Run(fmt.Sprint(connections), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			var late []pgx.Tx
			for range writers {
				late = append(late, r.begin())
			}
			for s := range stretches {
				r.bulk(fmt.Sprint("n", s, "-"), stretch, "i % 100", 20)
				r.exec("SELECT nextval('postern.outbox_position')")
				for w, tx := range late {
					_, err := tx.Exec(t.Context(), `INSERT INTO postern.outbox (
						route, id, source, topic, event_type, event_version, content_type, occurred_at, partition_key, payload)
						VALUES ('main', $1::text || $2::text, 'test', 't', 'Late', 1, 'text/plain', now(), $1, '')`, fmt.Sprint("late", w), fmt.Sprint("-", s))
					require.NoError(t, err)
				}
			}
			var commits sync.WaitGroup
			defer commits.Wait()
			r.failWith(func(m *core.Message) error {
				if len(late) > 0 && m.Position > int64(writers-len(late))*stretch*3 {
					tx := late[0]
					late = late[1:]
					commits.Go(func() { assert.NoError(t, tx.Commit(t.Context())) })
				}
				return nil
			})
			role, url := testenv.Role(t, r.URL, "relay")
			grants, err := migrations.Grants("", migrations.Relay, role)
			require.NoError(t, err)
			r.exec(grants + fmt.Sprintf("; ALTER ROLE %s CONNECTION LIMIT %d", role, connections))
			outboxtest.StartRelay(t, url, r.config())

			const events = stretches * (stretch + writers)
			testenv.Eventually(t, "every event", func() bool { return len(r.messages()) >= events })
			r.awaitCount(0, "outbox_gap")
			r.requireOrder(t)
			require.Len(t, r.ids(), events)
			for _, m := range r.messages() {
				if m.Type == "Test" && (string(m.Payload) != "xxxxxxxxxxxxxxxxxxxx" || m.Source != "test") {
					require.Failf(t, "a message has changed", "%+v", m)
				}
			}
		})
	}
}
