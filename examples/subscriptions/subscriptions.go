// Package subscriptions fans an event out to the webhooks that its tenant has
// subscribed, over one route. The subscriptions are rows of the service's own table.
package subscriptions

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/webhook"
)

// Schema creates the table.
const Schema = `
	CREATE TABLE subscription (
		id          uuid PRIMARY KEY DEFAULT gen_random_uuid(),
		tenant      text NOT NULL,
		event_types text[] NOT NULL,
		url         text NOT NULL,
		secret      text NOT NULL);
	CREATE INDEX ON subscription (tenant)`

// header says which subscription a copy is for.
const header = "Subscription-Id"

// Subscribe stores what a tenant has typed, and returns the subscription's id.
func Subscribe(ctx context.Context, db *pgxpool.Pool, tenant string, e webhook.Endpoint, eventTypes ...string) (id string, err error) {
	if err := e.Validate(); err != nil {
		return "", err
	}
	err = db.QueryRow(ctx, `INSERT INTO subscription (tenant, event_types, url, secret) VALUES ($1, $2, $3, $4) RETURNING id`,
		tenant, eventTypes, e.URL, e.Secret).Scan(&id)
	return id, err
}

// Announce enqueues a copy of e for each subscription that wants it.
func Announce(ctx context.Context, tx pgx.Tx, outbox *core.Writer, e core.Event) error {
	rows, _ := tx.Query(ctx, `SELECT id FROM subscription WHERE tenant = $1 AND $2 = ANY (event_types) ORDER BY id`, e.Tenant, e.Type)
	subscriptions, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	copies := make([]core.Event, len(subscriptions))
	for i, subscription := range subscriptions {
		copies[i] = copyFor(subscription, e)
	}
	return outbox.Enqueue(ctx, core.Pgx(tx), copies...)
}

func copyFor(subscription string, e core.Event) core.Event {
	// A route takes an id once, and a version once. An empty id gets a new one for each copy.
	if e.AggregateVersion = 0; e.ID != "" {
		e.ID += "_" + subscription
	}
	// With one key for all copies, a dead endpoint would hold back the others.
	if key := cmp.Or(e.Key, e.AggregateID); key != "" && !e.Unordered {
		e.Key = subscription + ":" + key
	}
	headers := map[string]string{}
	maps.Copy(headers, e.Headers)
	headers[header], e.Headers = subscription, headers
	return e
}

// NewTransport returns the route's transport. It reaches public addresses, and those in allow.
func NewTransport(db *pgxpool.Pool, allow ...netip.Prefix) (*webhook.Transport, error) {
	return webhook.NewTransport(webhook.TransportConfig{
		Endpoint: func(ctx context.Context, m *core.Message) (e webhook.Endpoint, err error) {
			err = db.QueryRow(ctx, `SELECT url, secret FROM subscription WHERE id = $1`, m.Headers[header]).Scan(&e.URL, &e.Secret)
			if errors.Is(err, pgx.ErrNoRows) {
				// Its id never comes back, so the copies need no order.
				err = &core.Failure{Kind: core.KindPermanent, Code: "no_endpoint", HoldsNothing: true, Err: webhook.ErrNoEndpoint}
			}
			return e, err
		},
		Lane:  func(m *core.Message) string { return m.Headers[header] },
		Allow: allow,
	})
}
