package main

import (
	"context"
	"fmt"
	"io"
	"time"
)

// patience is how long the demo waits for the next effect before it calls the rest lost.
const patience = time.Minute

// tell writes a fifth of the transactions in each chapter, and shows progress.
func (d *demo) tell(ctx context.Context, out io.Writer) error {
	start := time.Now()
	show := func(news string) error {
		effects, err := d.effects(ctx)
		if err == nil {
			fmt.Fprintf(out, "%5.1fs  committed %6d  took effect %6d  %s\n", time.Since(start).Seconds(), d.committed.Load(), effects, news)
		}
		return err
	}
	chapters := []struct {
		news string
		act  func() error
	}{
		{"all is well", func() error { return nil }},
		{"the broker goes down; writers carry on", func() error { d.broker.stop(); return nil }},
		{"the broker is back", d.broker.restart},
		{"the relay is stopped before it can record a delivered batch", func() error { d.loseAck.Store(true); return nil }},
		{"a new relay has sent that batch again", func() error { return d.catchUp(ctx) }},
	}
	for i, chapter := range chapters {
		if err := chapter.act(); err != nil {
			return err
		}
		if err := show(chapter.news); err != nil {
			return err
		}
		if err := d.write(ctx, d.transactions*int64(i+1)/int64(len(chapters))); err != nil {
			return err
		}
	}
	if err := d.catchUp(ctx); err != nil {
		return err
	}
	return show("done")
}

// catchUp waits until the consumer has caught up, or has stopped making progress.
func (d *demo) catchUp(ctx context.Context) error {
	var last int64
	for progressed := time.Now(); time.Since(progressed) < patience; time.Sleep(20 * time.Millisecond) {
		effects, err := d.effects(ctx)
		if err != nil || effects >= d.committed.Load() {
			return err
		}
		if effects > last {
			last, progressed = effects, time.Now()
		}
	}
	return nil
}

func (d *demo) effects(ctx context.Context) (n int64, err error) {
	err = d.pool.QueryRow(ctx, `SELECT count(DISTINCT event_id) FROM sales_order`).Scan(&n)
	return n, err
}
