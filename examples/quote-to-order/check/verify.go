package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/examples/quote-to-order/app"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// fact is something of which each quote must have exactly one.
type fact struct {
	name string
	// list gives, for each that exists, its quote's id and its correlation id.
	list func() []string
}

// verify waits until nothing is on its way, and then compares what happened with
// what should have.
func (s *system) verify(ctx context.Context, quotes int) error {
	var want []string
	for i := range quotes {
		want = append(want, quoteID(i)+" "+correlationOf(quoteID(i)))
	}
	facts := s.facts()
	err := retry(ctx, func() error {
		for _, service := range services {
			if err := errors.Join(s.probe(ctx, service, "/readyz"), s.probe(ctx, service, "/livez")); err != nil {
				return err
			}
			if n := testenv.Value[int](s.t, s.databases[service], `SELECT
				(SELECT count(*) FROM postern.outbox_event WHERE status <> CASE event_type WHEN 'PaymentOverdue' THEN 'CANCELLED' ELSE 'PUBLISHED' END) +
				(SELECT count(*) FROM postern.inbox_event WHERE status <> 'PROCESSED')`); n > 0 {
				return fmt.Errorf("%s has %d events that are not done", service, n)
			}
		}
		for _, f := range facts {
			if got := slices.Sorted(slices.Values(f.list())); !slices.Equal(got, want) {
				return fmt.Errorf("%s: %d for %d quotes, or not one each with its correlation id: %.500s", f.name, len(got), quotes, fmt.Sprint(got))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, f := range facts {
		fmt.Printf("%5d %s\n", len(f.list()), f.name)
	}
	stale, err := s.staleEntries(ctx, quotes)
	if err != nil {
		return err
	}
	fmt.Printf("%5d stale cache entries\n", stale)
	if stale > 0 {
		return errors.New("the cache is stale")
	}
	fmt.Println("ok: one of each per quote, all with the quote's correlation id")
	return nil
}

func (s *system) probe(ctx context.Context, service, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.health[service]+path, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s with %s", service, path, resp.Status)
	}
	return nil
}

func (s *system) facts() []fact {
	rows := func(service, query string) func() []string {
		return func() []string { return testenv.Value[[]string](s.t, s.databases[service], "SELECT ARRAY("+query+")") }
	}
	return []fact{
		{"accepted quotes with an audit row", rows("quotes", `
			SELECT q.id || ' ' || e.correlation_id FROM quote q JOIN quote_audit a ON a.quote_id = q.id
			JOIN postern.outbox_event e ON e.aggregate_id = q.id AND e.route = 'quotes' WHERE q.status = 'ACCEPTED' AND q.version = 2`)},
		{"orders", rows("orders", `
			SELECT concat(o.quote_id, ' ', e.correlation_id) FROM customer_order o
			LEFT JOIN postern.outbox_event e ON e.aggregate_id = o.id AND e.route = 'orders'`)},
		{"orders closed through the inbox", rows("orders", `
			SELECT o.quote_id || ' ' || i.correlation_id FROM customer_order o
			JOIN postern.workflow_command c ON c.business_key = o.id
			JOIN postern.inbox_event i ON i.correlation_id = c.correlation_id AND i.event_type = 'OrderFulfilled'
			WHERE o.status = 'CLOSED'`)},
		{"charges at the gateway", s.charges},
		{"completed process instances", s.instances},
		{"distinct notifications", func() (list []string) {
			for _, notification := range s.notified.Range {
				list = append(list, notification.(string))
			}
			return list
		}},
	}
}

// charges lists every payment that the gateway has made, refunds too.
func (s *system) charges() (list []string) {
	chainOf := testenv.Value[map[string]string](s.t, s.databases["orders"], `
		SELECT coalesce(json_object_agg(o.id, o.quote_id || ' ' || e.correlation_id), '{}') FROM customer_order o
		JOIN postern.outbox_event e ON e.aggregate_id = o.id AND e.route = 'charges'`)
	for _, payment := range s.gateway.Payments() {
		list = append(list, chainOf[payment.Order])
	}
	return list
}

// instances lists every instance in the engine. One that is still running, or
// that no command names, has no quote.
func (s *system) instances() (list []string) {
	quoteOf := testenv.Value[map[string]string](s.t, s.databases["orders"], `
		SELECT coalesce(json_object_agg(c.camunda_process_instance_id, o.quote_id), '{}')
		FROM postern.workflow_command c JOIN customer_order o ON o.id = c.business_key WHERE c.status = 'SUCCEEDED'`)
	correlation := map[string]string{}
	for _, v := range s.engine.Variables("fulfilment") {
		if v.Name == "correlationId" {
			correlation[v.ProcessInstanceID] = strings.Trim(string(v.Value), `"`)
		}
	}
	for _, instance := range s.engine.Instances("fulfilment", "tenantIdIn", s.cfg.Tenant) {
		if instance.State != "COMPLETED" {
			delete(quoteOf, instance.ID)
		}
		list = append(list, quoteOf[instance.ID]+" "+correlation[instance.ID])
	}
	return list
}

// staleEntries counts the quotes that Redis or the service still shows as open.
func (s *system) staleEntries(ctx context.Context, quotes int) (stale int, err error) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.Addr(s.t, s.cfg.RedisURL)})
	defer rdb.Close()
	isOpen := func(encoded string) bool {
		var quote app.Quote
		return json.Unmarshal([]byte(encoded), &quote) == nil && quote.Status != "ACCEPTED"
	}
	for i := range quotes {
		cached, err := rdb.Get(ctx, app.QuoteKey(s.cfg.Tenant, quoteID(i))).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return 0, err
		}
		served, err := s.request(ctx, http.MethodGet, quoteID(i), http.StatusOK)
		if err != nil {
			return 0, err
		}
		_, cached, _ = strings.Cut(cached, " ") // The JSON follows a header.
		if isOpen(cached) || isOpen(served) {
			stale++
		}
	}
	return stale, nil
}
