package inbox_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var (
	errPoison = errors.New("poison")
	message   = inboxtest.Message
	version   = inboxtest.Version
	apply     = inboxtest.Apply
	applyAll  = inboxtest.ApplyAll
	handle    = inboxtest.Handle
	pause     = (*inboxtest.DB).Pause
)

// faults is a handler that fails the events it is told to, after their effect.
type faults struct{ byID sync.Map }

func (f *faults) set(id string, err error) { f.byID.Store(id, err) }
func (f *faults) mend(id string)           { f.byID.Delete(id) }

func (f *faults) handle(ctx context.Context, tx pgx.Tx, e core.Event) error {
	if err := apply(ctx, tx, e); err != nil {
		return err
	}
	if err, ok := f.byID.Load(e.ID); ok {
		return err.(error)
	}
	return nil
}

// list is a source that delivers its messages once, and counts their acks.
type list struct {
	messages  []inbox.Message
	delivered atomic.Int32
	acked     atomic.Int32
}

func listOf(messages ...inbox.Message) *list { return &list{messages: slices.Clone(messages)} }

func (l *list) Consume(ctx context.Context, deliver inbox.Deliver) error {
	for _, m := range l.messages {
		if err := deliver(ctx, m, func() { l.acked.Add(1) }); err != nil {
			return err
		}
		l.delivered.Add(1)
	}
	<-ctx.Done()
	return nil
}

func (l *list) waitDelivered(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "every delivery", func() bool { return int(l.delivered.Load()) == len(l.messages) })
}

func (l *list) waitAcked(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "every ack", func() bool { return int(l.acked.Load()) == len(l.messages) })
}
