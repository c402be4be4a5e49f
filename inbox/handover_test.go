package inbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

// partition is a source that one instance at a time reads, from its start.
type partition struct {
	*list
	owner chan struct{}
	reads atomic.Int32
}

func (p *partition) Consume(ctx context.Context, deliver inbox.Deliver) error {
	select {
	case p.owner <- struct{}{}:
		defer func() { <-p.owner }()
	case <-ctx.Done():
		return nil
	}
	p.reads.Add(1)
	return p.list.Consume(ctx, deliver)
}

func TestAnInstanceWithoutItsDatabaseHandsItsSourcesOver(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){"cut": (*proxy.Proxy).Cut, "silent": (*proxy.Proxy).BlackHole} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			network, url := proxy.ForURL(t, db.URL)
			t.Cleanup(network.Restore)
			fault(network)
			shared := &partition{list: listOf(message("1", "a"), message("2", "a")), owner: make(chan struct{}, 1)}
			own := listOf(message("own", "b"))
			inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, url, 4)), fragile, apply, shared, inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
				inbox.CustodyOf(ctx).Stay()
				return own.Consume(ctx, deliver)
			}))
			shared.waitDelivered(t)
			_, stopOther := db.Start(fragile, apply, shared)
			shared.waitAcked(t)
			assert.Equal(t, []string{"1", "2"}, db.Effects())

			stopOther()
			assert.EqualValues(t, 2, shared.reads.Load())
			network.Restore()
			testenv.Eventually(t, "the first to take part again", func() bool { return shared.acked.Load() == 4 })
			own.waitAcked(t)
			assert.EqualValues(t, 1, own.delivered.Load())
			assert.Equal(t, []string{"1", "2", "own"}, db.Effects())
		})
	}
}

func TestHandleGivesAMessageBackWithoutItsDatabase(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	network, url := proxy.ForURL(t, db.URL)
	c, _ := inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, url, 4)), fragile, apply)
	assert.Equal(t, inbox.Processed, handle(t, c, message("1", "a")))
	network.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	_, err := c.Handle(ctx, message("given back", "a"))
	require.ErrorIs(t, err, inbox.ErrNoDatabase)
	require.Error(t, c.Ready())

	network.Restore()
	assert.Equal(t, inbox.Processed, handle(t, c, message("2", "a")))
	assert.Equal(t, []string{"1", "2"}, db.Effects())
}

func TestASlowHandlerThatHasTheWholePoolIsNoOutage(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	c, _ := inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 1)), inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		testenv.Sleep(ctx, 22*time.Second) // Past the time for a hand-over.
		return apply(ctx, tx, e)
	})
	assert.Equal(t, inbox.Processed, handle(t, c, message("1", "a")))
	require.NoError(t, c.Ready())
}
