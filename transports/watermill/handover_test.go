package watermill_test

import (
	"context"
	"sync/atomic"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/watermill"
)

func TestAGoChannelIsReadThroughADatabaseOutage(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	network, url := proxy.ForURL(t, db.URL)
	network.Cut()
	channel := gochannel.NewGoChannel(gochannel.Config{}, wm.NopLogger{})
	source := must(watermill.NewSource(channel, watermill.SourceConfig{Topics: []string{"orders"}}))
	var handedOver atomic.Bool
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, url, 2)), inbox.Config{}, inboxtest.Apply, source,
		inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
			<-ctx.Done()
			handedOver.Store(true)
			return nil
		}))
	testenv.Eventually(t, "other sources to be stopped", handedOver.Load)
	require.NoError(t, channel.Publish("orders", newMessage("1", "{}")))
	network.Restore()
	db.WaitStatus("1", "PROCESSED")
}
