package app

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/workflow"
)

// charge takes an order's payment. Its outcome races with the order's timeout, and Cancel
// says exactly which has won.
func (o *orders) charge() inbox.Effect[*sqlx.Tx, Order] {
	return inbox.Effect[*sqlx.Tx, Order]{
		Call: func(ctx context.Context, key string, e core.Event) (Order, error) { return o.pay(ctx, key, e, +1) },
		Record: func(ctx context.Context, tx *sqlx.Tx, e core.Event, order Order) error {
			inTime, err := o.outbox.Cancel(ctx, tx, timeoutID(order.ID))
			if err != nil {
				return err
			}
			if !inTime {
				return refundRequested.Enqueue(ctx, o.outbox, tx, order, core.Event{Tenant: e.Tenant, AggregateType: "ORDER", AggregateID: order.ID})
			}
			if _, err := o.commands.Start(ctx, tx, workflow.Start{
				Tenant: e.Tenant, Process: "fulfilment", BusinessKey: order.ID,
				Variables: workflow.Variables{"cents": workflow.Int(order.Cents), "correlationId": workflow.String(cmp.Or(e.CorrelationID, e.ID))},
			}); err != nil {
				return err
			}
			return setStatus(ctx, tx, order.ID, "PAID")
		},
		// With no limit on attempts, only the gateway's refusal leads here.
		GiveUp: func(ctx context.Context, tx *sqlx.Tx, e core.Event, _ error) error {
			if inTime, err := o.outbox.Cancel(ctx, tx, timeoutID(e.AggregateID)); err != nil || !inTime {
				return err
			}
			return setStatus(ctx, tx, e.AggregateID, "DECLINED")
		},
	}
}

// refund returns a payment that came too late. One that is refused waits for an operator.
func (o *orders) refund() inbox.Effect[*sqlx.Tx, Order] {
	return inbox.Effect[*sqlx.Tx, Order]{
		Call: func(ctx context.Context, key string, e core.Event) (Order, error) { return o.pay(ctx, key, e, -1) },
		Record: func(ctx context.Context, tx *sqlx.Tx, _ core.Event, order Order) error {
			_, err := tx.ExecContext(ctx, "UPDATE customer_order SET refunded = true WHERE id = $1", order.ID)
			return err
		},
	}
}

// pay posts an order's amount to the gateway, which acts once for each key.
func (o *orders) pay(ctx context.Context, key string, e core.Event, sign int64) (order Order, err error) {
	if err := json.Unmarshal(e.Payload, &order); err != nil {
		return order, core.Permanent(err)
	}
	body := fmt.Sprintf(`{"order": %q, "cents": %d}`, order.ID, sign*order.Cents)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, o.cfg.GatewayURL, strings.NewReader(body))
	if err != nil {
		return order, err
	}
	req.Header.Set("Idempotency-Key", key)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return order, core.Unavailable(err)
	}
	defer resp.Body.Close()
	switch err = fmt.Errorf("the gateway answered %s", resp.Status); resp.StatusCode {
	case http.StatusOK:
		return order, nil
	case http.StatusPaymentRequired:
		return order, core.Permanent(err)
	}
	return order, err
}
