package watermill_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/transports/webhook"
)

const secret = "whsec_dGhlIGZpcnN0IHNlY3JldCBvZiB0aGVzZSB0ZXN0cw=="

// Proxies drop a header with an underscore in its name, which would break the signature.
func TestAWebhookCarriesNoWatermillUUID(t *testing.T) {
	t.Parallel()
	headers := make(chan http.Header, 1)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header }))
	defer endpoint.Close()
	uuid := bill(t, must(webhook.NewTransport(webhook.TransportConfig{URL: endpoint.URL, Secret: secret})), "invoices")
	assert.NotContains(t, fmt.Sprint(<-headers), uuid)
}
