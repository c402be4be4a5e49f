package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/core"
)

var errBlocked = errors.New("the broker blocks publishers")

// publisher is a connection in confirm mode. One call uses it at a time, so that
// call sees only its own returns, and can close the socket at its deadline
// without harming another.
type publisher struct {
	*connection
	// returns has room for a whole batch. The client drops a return that finds
	// no room, and the message would then look delivered.
	returns chan amqp.Return
	// usable ends when the broker blocks the connection.
	usable context.Context
	// discard means that the connection must not be used again.
	discard bool
}

// send publishes up to batchSize messages and waits for their confirms. It sets
// the outcome of those that the broker answered, and returns the others with
// the reason.
func (p *publisher) send(ctx context.Context, batch []*outgoing) ([]*outgoing, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.usable, func() { cancel(context.Cause(p.usable)) })()

	batch = p.fitting(batch)
	confirms := p.write(ctx, batch)
	for _, confirm := range confirms {
		select {
		case <-confirm.Done():
		case <-ctx.Done():
		}
	}

	// The order of these three looks matters. A return precedes its ack, and a
	// channel is marked closed before its confirms turn into false nacks.
	answered := make([]bool, len(batch))
	for i, confirm := range confirms {
		answered[i] = isDone(confirm)
	}
	returned := p.drainReturns()
	closed := p.channel.IsClosed()

	var unknown []*outgoing
	for i, m := range batch {
		switch reason, isReturned := returned[[3]string{m.exchange, m.routingKey, m.MessageId}]; {
		case !answered[i], closed && !confirms[i].Acked():
			unknown = append(unknown, m)
		case isReturned:
			*m.outcome = failure(core.KindPlain, codeUnroutable, fmt.Errorf(
				"exchange %q has no queue bound for routing key %q (%s)", m.exchange, m.routingKey, reason))
		case !confirms[i].Acked():
			*m.outcome = failure(core.KindUnavailable, codeNack, fmt.Errorf(
				"a queue of exchange %q rejected routing key %q; it is full or has failed", m.exchange, m.routingKey))
		}
	}
	if len(unknown) == 0 {
		return nil, nil
	}
	p.discard = true
	return unknown, p.interruption(ctx, closed)
}

// fitting fails the messages whose properties exceed the negotiated frame size.
func (p *publisher) fitting(batch []*outgoing) []*outgoing {
	limit := p.conn.Config.FrameSize
	fit := make([]*outgoing, 0, len(batch))
	for _, m := range batch {
		if limit > 0 && m.frameBytes > limit {
			*m.outcome = failure(core.KindPermanent, codeTooLarge,
				fmt.Errorf("the headers need a frame of %d bytes; the limit is %d", m.frameBytes, limit))
			continue
		}
		fit = append(fit, m)
	}
	return fit
}

// write returns a confirm for each message up to the first that it cannot send.
func (p *publisher) write(ctx context.Context, batch []*outgoing) []*amqp.DeferredConfirmation {
	// A broker that has stopped reading hangs a write until the socket closes.
	stopAborting := context.AfterFunc(ctx, p.abort)
	confirms := make([]*amqp.DeferredConfirmation, 0, len(batch))
	p.socket.gather(func() {
		for _, m := range batch {
			confirm, err := p.channel.PublishWithDeferredConfirm(m.exchange, m.routingKey, true, false, m.Publishing)
			if err != nil {
				return
			}
			confirms = append(confirms, confirm)
		}
	})
	if !stopAborting() {
		p.discard = true
	}
	return confirms
}

// drainReturns goes by address as well as id, since an event may go to two topics.
func (p *publisher) drainReturns() map[[3]string]string {
	returned := map[[3]string]string{}
	for len(p.returns) > 0 {
		r := <-p.returns
		returned[[3]string{r.Exchange, r.RoutingKey, r.MessageId}] = r.ReplyText
	}
	return returned
}

func (p *publisher) interruption(ctx context.Context, closed bool) error {
	if ctx.Err() != nil {
		return fmt.Errorf("no confirm: %w", context.Cause(ctx))
	}
	if !closed {
		p.abort() // A write failed, and the client has yet to notice.
	}
	reason := p.closeReason()
	if reason.Server && reason.Recover {
		return channelException{reason.Code, reason.Reason}
	}
	return fmt.Errorf("connection lost before the confirm: %w", reason)
}

func isDone(confirm *amqp.DeferredConfirmation) bool {
	select {
	case <-confirm.Done():
		return true
	default:
		return false
	}
}
