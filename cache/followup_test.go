package cache_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestHandlingAgainInvalidatesTheCacheAgain(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	w, err := core.NewWriter(core.WriterConfig{Source: "orders", Routes: []core.Route{
		{Name: "orders"}, cache.Route("cache", nil, func(core.Event) []string { return []string{"order:o"} }),
	}})
	require.NoError(t, err)
	var fake coretest.Tx
	c, _ := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		placed := core.Event{Type: "Placed", AggregateID: "o", AggregateVersion: 1}
		return errors.Join(w.Enqueue(ctx, core.Pgx(tx), placed), w.Enqueue(ctx, &fake, core.Event{Type: "Noted"}))
	})
	for range 2 {
		db.Exec(`SELECT set_config('postern.forget', 'on', true); DELETE FROM postern.inbox_event`)
		testenv.Eventually(t, "the consumer to start", func() bool { return c.Ready() == nil })
		outcome, err := c.Handle(t.Context(), inboxtest.Message("q1", "q"))
		require.NoError(t, err)
		require.Equal(t, inbox.Processed, outcome)
	}
	assert.Equal(t, []string{"orders", "cache", "cache"}, db.Strings(`SELECT route FROM postern.outbox ORDER BY position`))
	assert.Len(t, fake.Messages(), 3, "coretest follows the same rules")
}
