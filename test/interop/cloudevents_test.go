package interop

import (
	"cmp"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/outboxtest"
)

const traceParent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"

// quote returns an event with every field set.
func quote() core.Event {
	return core.Event{
		ID: core.NewID(), Source: "quote-service", Type: "QuoteAccepted", Version: 2,
		Tenant: "acme", AggregateType: "QUOTE", AggregateID: "q1", AggregateVersion: 1 << 40, Key: "acme:q1",
		Payload: []byte(`{"total": 1.50}`), ContentType: "application/json", Headers: map[string]string{"region": "eu"},
		CorrelationID: "request-1", CausationID: "command-1", TraceParent: traceParent, TraceState: "a=1",
		OccurredAt: time.Date(2001, 2, 3, 4, 5, 6, 7000, time.UTC),
	}
}

// requireQuote checks what the SDK read of a [quote].
func requireQuote(t *testing.T, sent core.Event, got *cloudevents.Event) {
	t.Helper()
	require.NoError(t, got.Validate())
	require.Equal(t, []string{sent.ID, sent.Source, sent.Type, sent.ContentType}, []string{got.ID(), got.Source(), got.Type(), got.DataContentType()})
	require.Equal(t, sent.OccurredAt, got.Time())
	require.Equal(t, sent.Payload, got.Data())
	require.Subset(t, got.Extensions(), map[string]any{
		"partitionkey": "acme:q1", "eventversion": "2", "tenantid": "acme", "aggregatetype": "QUOTE", "aggregateid": "q1",
		"aggregateversion": "1099511627776", "correlationid": "request-1", "causationid": "command-1", "traceparent": traceParent,
	})
}

func TestEnqueueRefusesExactlyWhatTheCloudEventsSDKDoes(t *testing.T) {
	t.Parallel()
	var events []core.Event
	for _, source := range []string{
		"10.0.0.5:8080", "//10.0.0.5:8080", "localhost:8080", "my_host:80", ":a", "a/b:c", "a?b:c", "a#b:c", "order service", "żółć",
		"urn:a:50%", "50%", "50%25", "a?50%", "a#50%", "a#%41", "#", "?", "//", "///", "/", "*", "a\tb", "a\x7f", "a#\tb", "a:", "a:/50%",
		"https://shop.example/a b?c#d", "https://a b/", "https://a:b/", "https://a:/", "https://a:1:2", "pg://a:1,b:2/c", "HTTP://u:p@h@h",
		"http://u u@h", "http://[::1]:80/", "http://[fe80::1%25en0]", "http://[1.2.3.4]", "http://[::1", "//[1:2:3]", "//[::1::2]", "//[::ffff:1.2.3.4]", "//[12345::]", "http://a[::1]", "http://%41", "http://%C3%A9",
		"http://é.example", "http://a_b", "http://a|b", "http://", "file:///a",
	} {
		events = append(events, core.Event{Source: source})
	}
	for _, contentType := range []string{
		"json", "text/plain;charset=utf-8", ` Text/Plain ; a = "b;\"c" ; `, "application/vnd.a+json; v=1", "text/", "/json", "a b", "a/b/c",
		"text/plain; charset", "text/plain; a=", "text/plain; a=b c", "text/plain, text/html", "text/plain; a=1; A=2", "tëxt/plain", "*/*",
	} {
		events = append(events, core.Event{ContentType: contentType})
	}
	for _, h := range [][2]string{
		{"region", "eu"}, {"Region2", ""}, {"my_region", "eu"}, {"my-region", "eu"}, {"", "eu"}, {"subject", " "},
		{"dataschema", "https://a.example/b"}, {"dataschema", "b.json"}, {"dataschema", "http://a b"}, {"dataschema", ""},
	} {
		events = append(events, core.Event{Headers: map[string]string{"ce_" + h[0]: h[1]}})
	}
	events = append(events, core.Event{ID: " \t"}, core.Event{Type: " "}, core.Event{Type: "\u00a0\u2003"}, core.Event{Type: "a b"})

	o := outboxtest.New(t)
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "go", Topic: "t"}}})
	require.NoError(t, err)
	// Go and SQL must give one answer.
	check := func(e core.Event, valid bool) {
		t.Helper()
		goErr := writer.Enqueue(t.Context(), &coretest.Tx{}, e)
		_, sqlErr := o.Pool.Exec(t.Context(), `SELECT postern.enqueue('sql', 't', $1, ''::bytea, id => $2, source => $3, content_type => $4, headers => $5)`,
			e.Type, e.ID, cmp.Or(e.Source, "test"), e.ContentType, e.Headers)
		if valid {
			assert.NoError(t, cmp.Or(goErr, sqlErr), "%+v", e)
			return
		}
		assert.ErrorIs(t, goErr, core.ErrInvalid, "%+v", e)
		assert.Equal(t, "22023", pg.SQLState(sqlErr), "%+v", e)
	}
	for _, e := range events {
		e.Type = cmp.Or(e.Type, "T")
		sdk := cloudevents.New()
		sdk.SetID(cmp.Or(e.ID, "1"))
		sdk.SetSource(cmp.Or(e.Source, "test"))
		sdk.SetType(e.Type)
		sdk.SetDataContentType(cmp.Or(e.ContentType, "application/json"))
		for name, value := range e.Headers {
			switch name = name[len("ce_"):]; name {
			case "subject":
				sdk.SetSubject(value)
			case "dataschema":
				sdk.SetDataSchema(value)
			default:
				sdk.SetExtension(name, value)
			}
		}
		check(e, sdk.Validate() == nil)
	}
	check(core.Event{Type: "T", Headers: map[string]string{"ce_subject": "a", "CE-Subject": "b"}}, false)
	check(core.Event{Type: "T", Headers: map[string]string{"ce_subject": "a", "CE-Subject": "a"}}, true)

	_, err = core.NewWriter(core.WriterConfig{Source: "10.0.0.5:8080", Routes: []core.Route{{Name: "r"}}})
	assert.ErrorContains(t, err, "Source is not a URI-reference")
}

func TestDecodeReadsTheSDKsStructuredEvents(t *testing.T) {
	for contentType, data := range map[string]any{"application/json": map[string]int{"total": 5}, "text/plain": "five", "image/png": []byte{0, 255}} {
		sent := cloudevents.New()
		sent.SetID("1")
		sent.SetSource("https://shop.example")
		sent.SetType("Paid")
		sent.SetTime(time.Unix(5, 0))
		sent.SetExtension("aggregateversion", 3)
		sent.SetExtension("region", "eu")
		require.NoError(t, sent.SetData(contentType, data))
		body, err := sent.MarshalJSON()
		require.NoError(t, err)
		got, err := inbox.Decode(inbox.Message{ContentType: cloudevents.ApplicationCloudEventsJSON, Body: body})
		require.NoError(t, err)
		assert.Equal(t, core.Event{
			ID: "1", Source: "https://shop.example", Type: "Paid", Version: 1, AggregateVersion: 3, OccurredAt: time.Unix(5, 0).UTC(),
			Payload: sent.Data(), ContentType: contentType, Headers: map[string]string{"ce_region": "eu"},
		}, got)
	}
}
