package inbox

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/wake"
)

// firstRunPatience is how long a relay waits for a consumer that starts beside it, for the first time.
const firstRunPatience = 2 * time.Second

var errNeverRan = errors.New("no consumer of that name has run on this database and schema; start or upgrade it, or correct the route")

// link is one relay's way to one consumer, for all its routes.
type link struct {
	life   context.Context
	log    *slog.Logger
	db     *inboxdb.Sender
	opened time.Time

	finding singleflight.Group
	found   atomic.Pointer[finding]
	warning rate.Sometimes

	mu      sync.Mutex
	waiting []*parcel
	writing bool
	// blockedAt is when a write last met a message that a handler has. Only the writer uses it.
	blockedAt time.Time
}

type finding struct {
	inboxdb.Recipient
	at time.Time
}

func linkTo(host *relay.Host, name local) *link {
	l, ok := host.State.Load(name)
	if !ok {
		l, _ = host.State.LoadOrStore(name, &link{
			life: host.Life, log: host.Logger.With("consumer", string(name)), opened: time.Now(),
			db: inboxdb.NewSender(host.Pool, host.Schema, string(name)), warning: rate.Sometimes{Interval: time.Minute},
		})
	}
	return l.(*link)
}

// recipient returns the consumer as it was within the last second. Nothing is stored under a name
// that has never run, which may be misspelt: in the outbox, its events need no repair.
func (l *link) recipient(ctx context.Context) (*inboxdb.Recipient, error) {
	if f := l.found.Load(); f != nil && time.Since(f.at) < pollInterval {
		return &f.Recipient, nil
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-l.finding.DoChan("", func() (any, error) { return l.find() }):
		return result.Val.(*inboxdb.Recipient), result.Err
	}
}

func (l *link) find() (*inboxdb.Recipient, error) {
	for {
		to, err := l.db.Find(l.life)
		switch {
		case err != nil:
			return nil, err
		case to.Known:
			l.found.Store(&finding{to, time.Now()})
			return &to, nil
		case time.Since(l.opened) >= firstRunPatience || !wake.Sleep(l.life, offerRecheck):
			l.warning.Do(func() { l.log.Warn("postern: a local route cannot deliver", "reason", errNeverRan.Error()) })
			return nil, errNeverRan
		}
	}
}
