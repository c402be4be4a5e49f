package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// checkSQL compares what the quote service committed with what the order service did.
const checkSQL = `SELECT
	(SELECT count(*) FROM acceptance),
	(SELECT count(DISTINCT event_id) FROM sales_order),
	(SELECT coalesce(sum(duplicate_count), 0)::bigint FROM inbox_event),
	(SELECT count(*) FROM (SELECT event_id FROM acceptance EXCEPT SELECT event_id FROM sales_order) lost),
	(SELECT count(*) FROM (SELECT event_id FROM sales_order EXCEPT SELECT event_id FROM acceptance) invented),
	(SELECT count(*) - count(DISTINCT event_id) FROM sales_order),
	(SELECT count(*) FROM (
		SELECT revision < lag(revision) OVER (PARTITION BY quote ORDER BY n) AS late FROM sales_order
	) orders WHERE late)`

type result struct {
	committed, rolledBack, delivered, duplicates int64
	lost, invented, repeated, outOfOrder         int64
	elapsed                                      time.Duration
}

func (d *demo) check(ctx context.Context, elapsed time.Duration) (result, error) {
	r := result{rolledBack: d.rolledBack.Load(), elapsed: elapsed}
	err := d.pool.QueryRow(ctx, checkSQL).Scan(&r.committed, &r.delivered, &r.duplicates, &r.lost, &r.invented, &r.repeated, &r.outOfOrder)
	return r, err
}

// report prints the result, and returns an error if a promise broke.
func (r result) report(out io.Writer) error {
	fmt.Fprintf(out, `
committed            %7d
rolled back          %7d
delivered            %7d
duplicates absorbed  %7d
lost                 %7d
out of order         %7d
took effect twice    %7d
sent but rolled back %7d
events per second    %7.0f  from business transaction to effect, interruptions included

`, r.committed, r.rolledBack, r.delivered, r.duplicates, r.lost, r.outOfOrder, r.repeated, r.invented,
		float64(r.delivered)/r.elapsed.Seconds())
	if r.lost+r.invented+r.repeated+r.outOfOrder > 0 {
		return errors.New("a promise was broken")
	}
	fmt.Fprintln(out, "Every committed event took effect once, in order.")
	return nil
}
