package core_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// verdicts returns a function that holds Go and SQL to one answer about an event.
func verdicts(t *testing.T) func(e core.Event, valid bool) {
	conn, err := pgx.Connect(t.Context(), writerDatabase(t, ""))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(t.Context()) })
	return func(e core.Event, valid bool) {
		t.Helper()
		e.OccurredAt = time.Now()
		m := core.Message{Topic: "t", Event: e}
		goErr, sqlErr := enqueueInGo(t, &coretest.Tx{}, m), enqueueInSQL(t, conn, m)
		name := fmt.Sprintf("%q %q %q %q %q %s", e.ID, e.Source, e.Type, e.ContentType, e.Headers, e.Payload)
		if valid {
			assert.NoError(t, cmp.Or(goErr, sqlErr), name)
			return
		}
		assert.ErrorIs(t, goErr, core.ErrInvalid, name)
		assert.Equal(t, "22023", pg.SQLState(sqlErr), name)
	}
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

	check := verdicts(t)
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

	_, err := core.NewWriter(core.WriterConfig{Source: "10.0.0.5:8080", Routes: []core.Route{{Name: "r"}}})
	assert.ErrorContains(t, err, "Source is not a URI-reference")
}

func TestStructuredPayloadNamesItsEvent(t *testing.T) {
	t.Parallel()
	const contentType = "Application/CloudEvents+JSON; charset=utf-8"
	envelope := func(id string) []byte {
		return []byte(`{"specversion":"1.0","id":"` + id + `","source":"test","type":"T","data":{}}`)
	}
	check := verdicts(t)
	check(core.Event{ID: "1", Type: "T", ContentType: contentType, Payload: envelope("1")}, true)
	check(core.Event{Type: "T", ContentType: "application/cloudevents-batch+json", Payload: []byte("[]")}, true)
	for _, e := range []core.Event{
		{ID: "other", Type: "T", Payload: envelope("2")},
		{Source: "other", Type: "T", Payload: envelope("2")},
		{Type: "Other", Payload: envelope("2")},
		{Type: "T", Payload: envelope("")},
		{Type: "T", Payload: []byte(`{"id":"2","source":"test","type":"T"}`)},
		{Type: "T", Payload: []byte(`[]`)},
		{Type: "T", Payload: []byte("\xff")},
	} {
		e.ContentType = contentType
		check(e, false)
	}

	payload := []byte(`{"specversion":"1.0","id":"x","source":"/shop","type":"Paid"}`)
	var tx coretest.Tx
	require.NoError(t, enqueueInGo(t, &tx, core.Message{Topic: "t", Event: core.Event{ContentType: contentType, Payload: payload}}))
	tx.RequireEnqueued(t, core.Event{ID: "x", Source: "/shop", Type: "Paid", Payload: payload})
	url := writerDatabase(t, "")
	testenv.Exec(t, url, `SELECT postern.enqueue('r', 't', NULL, $1, content_type => $2)`, payload, contentType)
	assert.Equal(t, "x /shop Paid", testenv.Value[string](t, url, `SELECT concat_ws(' ', id, source, event_type) FROM postern.outbox`))
}
