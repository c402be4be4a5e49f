package inbox

import (
	"context"
	"slices"
)

// keepBatch is the most messages that Keep stores in one transaction.
const keepBatch = 50

// Custody is a [Source]'s way to its consumer's database, for what a broker
// cannot be trusted to keep. Each method waits through an outage, and returns an
// error only when its context has ended. It is safe for concurrent use.
type Custody struct{ r *run }

type custodyKey struct{}

// CustodyOf returns the Custody in the context that a [Consumer] passes to
// [Source.Consume], and nil for any other context.
func CustodyOf(ctx context.Context) *Custody {
	c, _ := ctx.Value(custodyKey{}).(*Custody)
	return c
}

func (r *run) withCustody(ctx context.Context) context.Context {
	return context.WithValue(ctx, custodyKey{}, &Custody{r})
}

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
	for part := range slices.Chunk(messages, keepBatch) {
		tasks := make([]*task, len(part))
		for i, m := range part {
			tasks[i] = c.r.newTask(ctx, m)
		}
		if c.keep(ctx, tasks) == nil {
			continue
		}
		// One by one, each holds a single key, and so cannot deadlock.
		for i := range tasks {
			if err := c.r.keepTrying(ctx, "store a message", func() error { return c.keep(ctx, tasks[i:i+1]) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Custody) keep(ctx context.Context, tasks []*task) error {
	outcomes, failures := make([]Outcome, len(tasks)), make([]*parking, len(tasks))
	err := c.r.inTx(ctx, func(tx *transaction) (err error) {
		for i, t := range tasks {
			if failures[i] = held; t.undecodable != nil {
				failures[i] = undecodable(t.undecodable)
			}
			if outcomes[i], err = c.r.park(tx, t, failures[i]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, t := range tasks {
		c.r.settle(ctx, t, outcomes[i], failures[i])
	}
	c.r.pollNow.Send()
	return nil
}
