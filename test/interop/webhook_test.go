package interop

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/webhook"
)

const secret = "whsec_dGhlIGZpcnN0IHNlY3JldCBvZiB0aGVzZSB0ZXN0cw=="

func TestCloudEventsSDKIsDeduplicatedInBothModes(t *testing.T) {
	t.Parallel()
	handled := make(chan core.Event, 100)
	consumer, _ := inboxtest.New(t).Start(inbox.Config{}, func(_ context.Context, _ pgx.Tx, e core.Event) error {
		handled <- e
		return nil
	})
	testenv.Eventually(t, "the consumer to start", func() bool { return consumer.Ready() == nil })
	strict, err := webhook.NewHandler(consumer, webhook.HandlerConfig{Secret: secret, Sender: "partner"})
	require.NoError(t, err)
	trusting, err := webhook.NewHandler(consumer, webhook.HandlerConfig{Secret: secret, Sender: "partner", TrustHeaders: true})
	require.NoError(t, err)
	signer, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)

	// post returns the status of a signed request, some of whose headers were then changed.
	post := func(to http.Handler, id string, mode func(context.Context) context.Context, changed ...string) int {
		e := event.New()
		e.SetID(id)
		e.SetSource("/partner")
		e.SetType("Shipped")
		e.SetExtension("partitionkey", "7")
		require.NoError(t, e.SetData("application/json", map[string]int{"n": 1}))
		req := httptest.NewRequest(http.MethodPost, "/", nil)
		require.NoError(t, cehttp.WriteRequest(mode(t.Context()), binding.ToMessage(&e), req))
		body, err := io.ReadAll(req.Body)
		require.NoError(t, err)
		now := time.Now()
		signature, err := signer.Sign(id, now, body)
		require.NoError(t, err)
		req.Body = io.NopCloser(bytes.NewReader(body))
		req.Header.Set("webhook-id", id)
		req.Header.Set("webhook-timestamp", strconv.FormatInt(now.Unix(), 10))
		req.Header.Set("webhook-signature", signature)
		for _, name := range changed {
			req.Header.Set(name, "other")
		}
		response := httptest.NewRecorder()
		to.ServeHTTP(response, req)
		return response.Code
	}
	assert.Equal(t, 401, post(strict, "b", binding.WithForceBinary))

	for id, mode := range map[string]func(context.Context) context.Context{"b": binding.WithForceBinary, "s": binding.WithForceStructured} {
		require.Equal(t, 204, post(trusting, id, mode))
		assert.Equal(t, 204, post(trusting, id, binding.WithForceBinary))
		assert.Equal(t, 204, post(strict, id, binding.WithForceStructured))
		for _, name := range []string{"ce-id", "ce-source", "content-type", "_watermill_message_uuid"} {
			assert.Equal(t, 204, post(trusting, id, mode, name))
		}
		require.Len(t, handled, 1)
		assert.Equal(t, core.Event{
			ID: id, Source: "partner", Type: "Shipped", Version: 1, Key: "7", ContentType: "application/json", Payload: []byte(`{"n":1}`),
		}, <-handled)
	}
}

func TestCloudEventsSDKReadsOurRequests(t *testing.T) {
	t.Parallel()
	read := make(chan *event.Event, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		e, err := cehttp.NewEventFromHTTPRequest(r)
		assert.NoError(t, err)
		read <- e
	}))
	defer server.Close()
	transport, err := webhook.NewTransport(webhook.TransportConfig{URL: server.URL, Secret: secret})
	require.NoError(t, err)
	defer transport.Close()
	sent := quote()
	require.NoError(t, transport.Publish(t.Context(), []*core.Message{{Event: sent, Route: "quotes", Topic: "quotes"}})[0])
	requireQuote(t, sent, <-read)
}
