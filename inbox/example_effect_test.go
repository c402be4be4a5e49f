package inbox_test

import (
	"context"
	"errors"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

var (
	payments interface {
		Charge(ctx context.Context, idempotencyKey string, order []byte) (chargeID string, err error)
	}
	errDeclined, errGatewayDown = errors.New("declined"), errors.New("the gateway is down")
)

func ExampleNewEffect() {
	cfg := inbox.Config{Name: "charge", Retry: core.RetryPolicy{MaxAttempts: 5}}
	charges, err := inbox.NewEffect(inbox.Pgx(pool), cfg, inbox.Effect[pgx.Tx, string]{
		Call: func(ctx context.Context, key string, e core.Event) (string, error) {
			chargeID, err := payments.Charge(ctx, key, e.Payload)
			switch {
			case errors.Is(err, errDeclined):
				return "", core.Permanent(err)
			case errors.Is(err, errGatewayDown):
				return "", core.Unavailable(err)
			}
			return chargeID, err
		},
		Record: func(ctx context.Context, tx pgx.Tx, e core.Event, chargeID string) error {
			if _, err := tx.Exec(ctx, `UPDATE orders SET charge_id = $1 WHERE id = $2`, chargeID, e.AggregateID); err != nil {
				return err
			}
			return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "OrderPaid", AggregateID: e.AggregateID})
		},
		GiveUp: func(ctx context.Context, tx pgx.Tx, e core.Event, cause error) error {
			next := core.Event{Type: "PaymentDeclined", AggregateID: e.AggregateID}
			if errors.Is(cause, inbox.ErrOutcomeUnknown) { // The card may have been charged.
				next.Type, next.Headers = "ChargeToVoid", map[string]string{"charge-key": inbox.EffectKey(ctx)}
			}
			return outbox.Enqueue(ctx, core.Pgx(tx), next)
		},
		Limit: core.Limit{Concurrency: 20, Rate: 100},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := charges.Run(ctx, source); err != nil {
		log.Fatal(err)
	}
}
