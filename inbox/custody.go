package inbox

import (
	"context"
	"slices"
)

// Custody is a [Source]'s way to its consumer's database, for what a broker
// cannot be trusted to keep. Each method that takes a context waits through an
// outage, and returns an error only when that has ended. It is safe for concurrent use.
type Custody struct {
	r    *run
	feed *feed
}

type custodyKey struct{}

// CustodyOf returns the Custody in the context that a [Consumer] passes to
// [Source.Consume], and nil for any other context.
func CustodyOf(ctx context.Context) *Custody {
	c, _ := ctx.Value(custodyKey{}).(*Custody)
	return c
}

func (r *run) withCustody(f *feed) context.Context {
	return context.WithValue(f.ctx, custodyKey{}, &Custody{r, f})
}

// Stay keeps the source running while the consumer cannot use its database. Call it
// if the source would lose messages by stopping, as one in memory does.
func (c *Custody) Stay() { c.feed.stays.Store(true) }

// Await returns once the database takes writes. Call it before you take messages
// that the broker would count as failed if they came back.
func (c *Custody) Await(ctx context.Context) error {
	return c.r.persist(ctx, "begin to read", func(tx *transaction) error { return c.r.store.Touch(tx) })
}

// Keep stores messages as HELD without waiting for a handler, so that the source
// can acknowledge them although nothing can be handled for now. They are handled
// from the database, in order, and ahead of those that are delivered afterwards.
// They may pass messages that were delivered earlier and have not begun.
func (c *Custody) Keep(ctx context.Context, messages ...Message) error {
	for part := range slices.Chunk(messages, maxHeldLines) {
		tasks := make([]*task, len(part))
		for i, m := range part {
			err := c.r.keepTrying(ctx, "decode a message", func() error {
				if tasks[i] = c.r.newTask(ctx, m); tasks[i].unkeyed {
					return tasks[i].undecodable
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		err := c.r.keepTrying(ctx, "store messages", func() error {
			err := c.r.hold(ctx, tasks)
			if refusesText(err) {
				c.r.makeStorable(ctx, tasks)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
