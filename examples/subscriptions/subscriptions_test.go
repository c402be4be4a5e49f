package subscriptions_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/examples/subscriptions"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/webhook"
)

func TestDeadSubscriptionHoldsNoOther(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	got, ids := map[string][]string{}, map[string]bool{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/down" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		got[r.URL.Path], ids[r.Header.Get("webhook-id")] = append(got[r.URL.Path], string(body)), true
	}))
	t.Cleanup(server.Close)

	ctx, o := t.Context(), outboxtest.New(t)
	testenv.Exec(t, o.URL, subscriptions.Schema)
	subscribe := func(tenant, path, eventType string) string {
		id, err := subscriptions.Subscribe(ctx, o.Pool, tenant, webhook.Endpoint{URL: server.URL + path, Secret: "whsec_dGhlIHNlY3JldCBvZiB0aGlzIG9uZSB0ZXN0"}, eventType)
		require.NoError(t, err)
		return id
	}
	subscribe("acme", "/erp", "OrderChanged")
	subscribe("acme", "/crm", "OrderChanged")
	subscribe("acme", "/billing", "InvoiceSent")
	subscribe("globex", "/globex", "OrderChanged")
	down, deleted := subscribe("acme", "/down", "OrderChanged"), subscribe("acme", "/deleted", "OrderChanged")

	transport, err := subscriptions.NewTransport(o.Pool, netip.MustParsePrefix("127.0.0.1/32"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close()) })
	routes := []core.Route{{Name: "webhooks", Transport: transport}}
	outbox, err := core.NewWriter(core.WriterConfig{Source: "shop", Routes: routes})
	require.NoError(t, err)
	announce := func(e core.Event) {
		require.NoError(t, core.BeginFunc(ctx, o.Pool, func(tx pgx.Tx) error { return subscriptions.Announce(ctx, tx, outbox, e) }))
	}
	for i, id := range []string{"", "given", ""} {
		announce(core.Event{ID: id, Type: "OrderChanged", Tenant: "acme", AggregateID: "7", AggregateVersion: int64(i + 1), Payload: fmt.Append(nil, i+1)})
	}
	announce(core.Event{Type: "OrderChanged", Tenant: "unsubscribed"})
	testenv.Exec(t, o.URL, `DELETE FROM subscription WHERE id = $1`, deleted)

	o.StartRelay(core.RelayConfig{Routes: routes})
	wait := func(want int64, condition string) {
		testenv.Eventually(t, fmt.Sprint(want, " copies with ", condition), func() bool {
			return testenv.Value[int64](t, o.URL, `SELECT count(*) FROM postern.outbox_event WHERE `+condition) == want
		})
	}
	wait(6, `status = 'PUBLISHED'`)
	wait(3, `status = 'DEAD' AND last_error_code = 'no_endpoint'`)
	testenv.Exec(t, o.URL, `UPDATE subscription SET url = $2 WHERE id = $1`, down, server.URL+"/mended")
	wait(9, `status = 'PUBLISHED'`)

	mu.Lock()
	defer mu.Unlock()
	all := []string{"1", "2", "3"}
	assert.Equal(t, map[string][]string{"/erp": all, "/crm": all, "/mended": all}, got)
	assert.Len(t, ids, 9)
}
