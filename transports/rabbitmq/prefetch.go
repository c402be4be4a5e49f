package rabbitmq

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/inbox"
)

const (
	// briefTime is how long a subscription must last not to count as brief.
	briefTime = 5 * time.Second
	// maxBrief is how many brief subscriptions in a row lower the prefetch to one.
	maxBrief = 3
)

var errRaisePrefetch = errors.New("the subscription has lasted")

// prefetchLimit takes one message at a time while subscriptions keep breaking, as they
// do over a message that the client cannot read. Each break would otherwise count
// against the delivery limit of all the messages behind it, which never arrive and
// so cannot be stored.
type prefetchLimit struct{ full, brief int }

func (p *prefetchLimit) current() int {
	if p.brief >= maxBrief {
		return 1
	}
	return p.full
}

// run runs a subscription. It ends one with a lowered prefetch that has lasted,
// since a consumer's prefetch cannot be raised.
func (p *prefetchLimit) run(ctx context.Context, sub *subscription, deliver inbox.Deliver) error {
	if p.brief >= maxBrief {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, briefTime, errRaisePrefetch)
		defer cancel()
	}
	began := time.Now()
	err := sub.run(ctx, deliver)
	switch {
	case errors.Is(err, errRaisePrefetch):
		p.brief = maxBrief - 1
	case time.Since(began) < briefTime:
		p.brief++
	default:
		p.brief = 0
	}
	return err
}
