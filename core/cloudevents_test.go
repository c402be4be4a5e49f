package core_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/wire"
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

// Receivers prefer the envelope's attributes, so the outbox must order, count and erase by the same.
func TestEnvelopeAndEventAgree(t *testing.T) {
	t.Parallel()
	structured := func(id, members string) core.Message {
		return core.Message{Topic: "t", Event: core.Event{ContentType: wire.EnvelopeType, OccurredAt: time.Unix(1e9, 0),
			Payload: []byte(`{"specversion":"1.0","id":"` + id + `","source":"test","type":"T",` + members + `}`)}}
	}
	url := writerDatabase(t, "")
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	tx, commit := beginPgx(t, url)

	whole := core.Event{Key: "k", Version: 2, Tenant: "acme", AggregateType: "A", AggregateID: "1", AggregateVersion: 3, CorrelationID: "c", CausationID: "d"}
	var all, unset []string
	for a, value := range wire.Encode((*wire.Event)(&whole), time.Time{}) {
		if a.InEnvelope == wire.Optional {
			all, unset = append(all, fmt.Sprintf("%q:%q", a.Name, value)), append(unset, fmt.Sprintf(`%q:""`, a.Name))
		}
	}
	require.Len(t, all, len(slices.DeleteFunc(slices.Clone(wire.Attributes), func(a wire.Attribute) bool { return a.InEnvelope != wire.Optional })))
	given := func(id, members string) core.Message {
		m := structured(id, members)
		m.Key, m.Version, m.Tenant, m.AggregateID, m.AggregateVersion, m.CorrelationID = "k", 2, "acme", id, 3, "c"
		return m
	}
	for _, m := range []core.Message{
		structured("1", strings.Join(all, ",")),
		structured("2", `"TenantID":"acme","aggregateid":2,"aggregateversion":9223372036854775807`),
		given("3", strings.Join(unset, ",")),
		given("4", `"eventversion":0,"aggregateversion":0,"partitionkey":"k","tenantid":null`),
	} {
		require.NoError(t, enqueueInGo(t, tx, m), "%s", m.Payload)
		require.NoError(t, enqueueInSQL(t, conn, m), "%s", m.Payload)
	}
	require.NoError(t, commit())
	assert.Equal(t, writtenEvents(t, url, "postern", "go"), writtenEvents(t, url, "postern", "sql"))
	assert.Equal(t, "k 2 acme A 1 3 c d|acme:2 1 acme 2 9223372036854775807|k 2 acme 3 3 c|k 2 acme 4 3 c", testenv.Value[string](t, url,
		`SELECT string_agg(concat_ws(' ', partition_key, event_version, tenant_id, aggregate_type, aggregate_id, aggregate_version,
			correlation_id, causation_id), '|' ORDER BY id) FROM postern.outbox WHERE route = 'go'`))

	refused := func(m core.Message, attribute string) {
		t.Helper()
		goErr, sqlErr := enqueueInGo(t, &coretest.Tx{}, m), enqueueInSQL(t, conn, m)
		assert.ErrorIs(t, goErr, core.ErrInvalid)
		assert.ErrorContains(t, goErr, "its "+attribute)
		assert.ErrorContains(t, sqlErr, "its "+attribute)
	}
	for _, a := range wire.Attributes {
		if a.InEnvelope == wire.Optional {
			m, other := core.Message{Topic: "t", Event: whole}, structured("5", `"`+a.Name+`":"7"`)
			m.ContentType, m.Payload, m.OccurredAt = other.ContentType, other.Payload, other.OccurredAt
			refused(m, a.Name)
		}
	}
	unordered := structured("6", `"partitionkey":"k"`)
	unordered.Unordered = true
	refused(unordered, "partitionkey")
	refused(structured("7", `"eventversion":"v2"`), "eventversion")
	refused(structured("8", `"eventversion":2147483648`), "eventversion")
	refused(structured("9", `"aggregateid":"1","aggregateversion":9223372036854775808`), "aggregateversion")
}

// Debezium sends each attribute straight from its column.
func TestAttributesNameTheirColumns(t *testing.T) {
	t.Parallel()
	url, e := writerDatabase(t, ""), awkwardEvent("1")
	tx, commit := beginPgx(t, url)
	require.NoError(t, enqueueInGo(t, tx, core.Message{Topic: "t", Event: e}))
	require.NoError(t, commit())
	for a, value := range wire.Encode((*wire.Event)(&e), time.Time{}) {
		switch a.Name {
		case wire.SpecVersion, wire.DueTime: // A constant, and the time of the enqueue.
		case wire.Time:
			assert.WithinDuration(t, e.OccurredAt, testenv.Value[time.Time](t, url, `SELECT `+a.Column+` FROM postern.outbox`), time.Microsecond)
		default:
			assert.Equal(t, value, testenv.Value[string](t, url, `SELECT `+a.Column+`::text FROM postern.outbox`), a.Name)
		}
	}
}

func TestEnvelopeOverTheAttributeLimitIsRefused(t *testing.T) {
	t.Parallel()
	check := verdicts(t)
	for members, valid := range map[int]bool{wire.MaxMembers: true, wire.MaxMembers + 1: false} {
		payload := fmt.Appendf(nil, `{"specversion":"1.0","id":"%d","source":"test","type":"T","data":null`, members)
		for i := 5; i < members; i++ {
			payload = fmt.Appendf(payload, `,"x%d":1`, i)
		}
		check(core.Event{Type: "T", ContentType: wire.EnvelopeType, Payload: append(payload, '}')}, valid)
	}
}
