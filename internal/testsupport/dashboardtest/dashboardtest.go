// Package dashboardtest serves a dashboard on a database in trouble.
package dashboardtest

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

const (
	// Markup is in every stored text of the incident.
	Markup = `"'><i class=stored>&amp; #?/%`
	// Secret is in its payloads and headers.
	Secret = "card-4242"
	// Prefix is where [Serve] mounts a dashboard.
	Prefix = "/admin/postern/"
)

// Operator may do everything.
var Operator = dashboard.Access{Actor: "on-call", Repair: true, Payloads: true}

// Incident is a database with a published, a dead and a held event, a dead inbox
// message and a finding.
type Incident struct {
	*outboxtest.Outbox
	Client                *ops.Client
	Routes                []core.Route
	Mended                atomic.Bool
	Sent                  atomic.Int64
	Published, Dead, Held string
}

// Stage brings an Incident about.
func Stage(t *testing.T) *Incident {
	in := &Incident{Outbox: outboxtest.New(t)}
	in.Client = opstest.Client(t, in.URL, ops.Config{})
	failure := &core.Failure{Kind: core.KindPermanent, Code: "code" + Markup, Err: errors.New("refused" + Markup)}
	in.Routes = []core.Route{{Name: "quotes" + Markup, Transport: core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		outcomes := make([]error, len(batch))
		for i, m := range batch {
			if strings.HasPrefix(m.ID, "dead") && !in.Mended.Load() {
				outcomes[i] = failure
			} else {
				in.Sent.Add(1)
			}
		}
		return outcomes
	})}}
	in.Published, in.Dead, in.Held = in.add("published", "1"), in.add("dead", "2"), in.add("held", "2")
	in.StartRelay(core.RelayConfig{Routes: in.Routes, Name: "relay" + Markup})

	consumer, err := inbox.New(inbox.Pgx(in.Pool), inbox.Config{Name: "orders" + Markup, Logger: testenv.Logger(t)},
		func(context.Context, pgx.Tx, core.Event) error { return failure })
	require.NoError(t, err)
	testenv.Background(t, func(ctx context.Context) error { return consumer.Run(ctx) })
	testenv.Eventually(t, "the consumer to start", func() bool { return consumer.Ready() == nil })
	_, err = consumer.Handle(t.Context(), inbox.Message{ID: in.Published, Type: "type" + Markup, Body: []byte(Secret + Markup),
		Headers: []inbox.Header{{Name: "ce_source", Value: "test"}, {Name: "h" + Markup, Value: Secret}}})
	require.NoError(t, err)

	testenv.Exec(t, in.URL, `INSERT INTO postern.reconcile_check (name, checked_at, findings) VALUES ('clean', now(), '[]'), ($1::text, now(),
		jsonb_build_array(jsonb_build_object('check', $1::text, 'subject', $1::text, 'summary', $1::text, 'count', 1,
		'sample_ids', ARRAY[$2::text], 'next_step', $1::text)))`, "check"+Markup, in.Dead)
	in.WaitStatus(in.Published, "PUBLISHED")
	in.WaitStatus(in.Held, "HELD")
	return in
}

func (in *Incident) add(name, aggregate string) string {
	return in.Enqueue(in.Routes, core.Event{
		ID: name + Markup, Type: "type" + Markup, Tenant: "tenant" + Markup, AggregateType: "QUOTE", AggregateID: aggregate + Markup,
		CorrelationID: "chain" + Markup, Payload: []byte(Secret + Markup), Headers: map[string]string{"h" + Markup: Secret},
	})[0]
}

// Serve returns the URL of a dashboard that is mounted under a prefix.
func Serve(t *testing.T, access dashboard.Access, client *ops.Client, others ...*ops.Client) string {
	handler, err := dashboard.New(dashboard.Config{Client: client, Others: others, Logger: testenv.Logger(t),
		Authorize: func(*http.Request) (dashboard.Access, error) { return access, nil }})
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle(Prefix, handler)
	mux.Handle("/stripped", http.StripPrefix("/stripped", handler))
	mux.Handle("/stripped/", http.StripPrefix("/stripped", handler))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + Prefix
}
