package rabbitmq

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/inbox"
)

const (
	// probationTime is how long a subscription must last not to count as brief.
	probationTime = 5 * time.Second
	// maxBrief is how many brief subscriptions in a row put the source on probation.
	maxBrief = 3
)

var errProbationOver = errors.New("the subscription has lasted")

// probation takes one message at a time while subscriptions keep breaking, as they
// do over a message that the client cannot read. Each break would otherwise count
// against the delivery limit of all the messages behind it, which never arrive and
// so cannot be stored.
type probation struct{ brief int }

func (p *probation) prefetch(full int) int {
	if p.brief >= maxBrief {
		return 1
	}
	return full
}

// run runs a subscription. It ends one on probation that has lasted, since a
// consumer's prefetch cannot be raised.
func (p *probation) run(ctx context.Context, sub *subscription, deliver inbox.Deliver) error {
	if p.brief >= maxBrief {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, probationTime, errProbationOver)
		defer cancel()
	}
	began := time.Now()
	err := sub.run(ctx, deliver)
	switch {
	case errors.Is(err, errProbationOver):
		p.brief = maxBrief - 1
	case time.Since(began) < probationTime:
		p.brief++
	default:
		p.brief = 0
	}
	return err
}
