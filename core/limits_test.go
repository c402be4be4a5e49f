package core_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/wire"
)

// limitedFields are a message's text fields, by their names in Go and in SQL.
var limitedFields = []struct {
	name, argument string
	limit          int
	of             func(*core.Message) *string
}{
	{"ID", "id", 255, func(m *core.Message) *string { return &m.ID }},
	{"Source", "source", 255, func(m *core.Message) *string { return &m.Source }},
	{"Topic", "topic", 255, func(m *core.Message) *string { return &m.Topic }},
	{"Type", "event_type", 255, func(m *core.Message) *string { return &m.Type }},
	{"Tenant", "tenant_id", 255, func(m *core.Message) *string { return &m.Tenant }},
	{"AggregateType", "aggregate_type", 255, func(m *core.Message) *string { return &m.AggregateType }},
	{"AggregateID", "aggregate_id", 255, func(m *core.Message) *string { return &m.AggregateID }},
	{"Key", "partition_key", 1024, func(m *core.Message) *string { return &m.Key }},
	{"ContentType", "content_type", 255, func(m *core.Message) *string { return &m.ContentType }},
	{"CorrelationID", "correlation_id", 255, func(m *core.Message) *string { return &m.CorrelationID }},
	{"CausationID", "causation_id", 255, func(m *core.Message) *string { return &m.CausationID }},
	{"TraceParent", "traceparent", 255, func(m *core.Message) *string { return &m.TraceParent }},
	{"TraceState", "tracestate", 1024, func(m *core.Message) *string { return &m.TraceState }},
}

// enqueueInGo and enqueueInSQL store m on the routes "go" and "sql".
func enqueueInGo(t *testing.T, tx core.Tx, m core.Message) error {
	return writerFor(t, "", core.Route{Name: "go", Reshape: func(out *core.Message) error {
		out.Topic = m.Topic
		return nil
	}}).Enqueue(t.Context(), tx, m.Event)
}

func enqueueInSQL(t *testing.T, conn *pgx.Conn, m core.Message) error {
	headers, err := json.Marshal(m.Headers)
	require.NoError(t, err)
	arguments, values := []string{"route => 'sql'"}, []any{}
	add := func(name, cast string, value any) {
		values = append(values, value)
		arguments = append(arguments, fmt.Sprintf("%s => $%d::%s", name, len(values), cast))
	}
	m.Source = cmp.Or(m.Source, "test")
	for _, f := range limitedFields {
		if value := *f.of(&m); value != "" || f.name != "Key" || m.Unordered {
			add(f.argument, "text", value)
		}
	}
	add("payload", "bytea", append([]byte{}, m.Payload...))
	add("headers", "jsonb", string(headers))
	add("event_version", "integer", m.Version)
	add("aggregate_version", "bigint", m.AggregateVersion)
	add("occurred_at", "timestamptz", m.OccurredAt)
	if !m.AvailableAt.IsZero() {
		add("available_at", "timestamptz", m.AvailableAt)
	}
	if !m.ExpiresAt.IsZero() {
		add("expires_at", "timestamptz", m.ExpiresAt)
	}
	_, err = conn.Exec(t.Context(), "SELECT postern.enqueue("+strings.Join(arguments, ", ")+")", values...)
	return err
}

func TestLimitsAreTheSameInGoAndSQL(t *testing.T) {
	t.Parallel()
	type limitCase struct {
		change      func(*core.Message)
		inGo, inSQL string // what the refusal says; empty if there is none
	}
	header := func(name, value string) func(*core.Message) {
		return func(m *core.Message) { m.Headers = map[string]string{name: value} }
	}
	tombstone := func(contentType, key, payload string) func(*core.Message) {
		return func(m *core.Message) { m.ContentType, m.Key, m.Payload = contentType, key, []byte(payload) }
	}
	year := func(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 1, 0, time.UTC) }
	cases := []limitCase{
		{func(m *core.Message) { m.Event = awkwardEvent("1") }, "", ""},
		{func(m *core.Message) { m.Tenant, m.AggregateID = "acme", "1" }, "", ""},
		{func(m *core.Message) { m.AggregateID, m.Unordered = "1", true }, "", ""},
		{func(m *core.Message) { m.Type = "" }, "Type is empty", "event_type is empty"},
		{func(m *core.Message) { m.Topic = "" }, "Topic is empty", "topic is empty"},
		{func(m *core.Message) { m.Version = -1 }, "Version is -1", "event_version must not"},
		{func(m *core.Message) { m.AggregateVersion = -1 }, "must not be negative", "must not be negative"},
		{func(m *core.Message) { m.AggregateVersion = 1 }, "needs an AggregateID", "needs an aggregate_id"},
		{func(m *core.Message) { m.OccurredAt = year(10000) }, "OccurredAt", "occurred_at"},
		{func(m *core.Message) { m.AvailableAt = year(0) }, "AvailableAt", "available_at"},
		{func(m *core.Message) { m.ExpiresAt = year(10000) }, "ExpiresAt", "expires_at"},
		{func(m *core.Message) { m.AvailableAt, m.ExpiresAt = year(2999), year(2999) }, "ExpiresAt must be after", "expires_at must be after"},
		{func(m *core.Message) { m.Payload = make([]byte, 8<<20+1) }, "Payload is 8388609 bytes; the limit is 8388608", "payload is 8388609 bytes; the limit is 8388608"},
		{header("h", strings.Repeat("x", 65535)), "", ""},
		{header("h", strings.Repeat("x", 65536)), "Headers is 65537 bytes; the limit is 65536", "headers is 65537 bytes; the limit is 65536"},
		{header(strings.Repeat("x", 255), ""), "", ""},
		{header(strings.Repeat("x", 256), ""), "name in Headers is 256 bytes", "name in headers is 256 bytes"},
		{header("", "x"), "name in Headers is empty", "name in headers is empty"},
		{header("ce_subject", "x"), "", ""},
		{tombstone(core.Tombstone, "k", ""), "", ""},
		{tombstone(core.Tombstone, "k", "x"), "cannot have a Payload", "cannot have a payload"},
		{tombstone(core.Tombstone, "", ""), "needs a Key", "needs a partition_key"},
		{tombstone(strings.ToUpper(core.Tombstone), "k", ""), "ContentType must be exactly", "content_type must be exactly"},
		{tombstone(core.Tombstone+"; v=1", "k", ""), "ContentType must be exactly", "content_type must be exactly"},
		{tombstone(core.Tombstone+"+json", "", "x"), "", ""},
	}
	reserved := []string{"Content-Type", "traceparent", "TraceState", "_watermill_message_uuid", "Webhook-ID", "Webhook-Timestamp", "Webhook-Signature"}
	for _, a := range wire.Attributes {
		name := a.Name
		reserved = append(reserved, "ce_"+name, "CE-"+strings.ToUpper(name), "cloudEvents_"+name, "cloudEvents:"+name)
	}
	for _, name := range reserved {
		cases = append(cases, limitCase{header(name, "x"), "would replace", "would replace"})
	}
	for _, f := range limitedFields {
		longest := strings.Repeat("é", f.limit/2) + strings.Repeat("x", f.limit%2)
		if f.name == "ContentType" {
			longest = strings.Repeat("x", f.limit)
		}
		over := fmt.Sprintf(" is %d bytes; the limit is %d", f.limit+1, f.limit)
		cases = append(cases,
			limitCase{func(m *core.Message) { *f.of(m) = longest }, "", ""},
			limitCase{func(m *core.Message) { *f.of(m) = longest + "x" }, f.name + over, f.argument + over})
	}

	url := writerDatabase(t, "")
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	tx, commit := beginPgx(t, url)
	accepted := 0
	for i, tt := range cases {
		m := core.Message{Topic: "t", Event: core.Event{ID: fmt.Sprint(i), Type: "T", OccurredAt: year(2030)}}
		tt.change(&m)
		goErr, sqlErr := enqueueInGo(t, tx, m), enqueueInSQL(t, conn, m)
		if tt.inGo == "" {
			accepted++
			require.NoError(t, cmp.Or(goErr, sqlErr), "case %d", i)
			continue
		}
		require.ErrorIs(t, goErr, core.ErrInvalid, tt.inGo)
		require.ErrorContains(t, goErr, tt.inGo)
		require.ErrorContains(t, sqlErr, tt.inSQL)
		assert.Equal(t, "22023", pg.SQLState(sqlErr))
	}
	require.NoError(t, commit())
	stored := writtenEvents(t, url, "postern", "go")
	assert.Len(t, stored, accepted)
	assert.Equal(t, stored, writtenEvents(t, url, "postern", "sql"))

	largest := core.Message{Topic: "t", Event: core.Event{Type: "T", OccurredAt: year(2030), Payload: make([]byte, 8<<20)}}
	tx, _ = beginPgx(t, url)
	require.NoError(t, cmp.Or(enqueueInGo(t, tx, largest), enqueueInSQL(t, conn, largest)))
}

func TestLimitsOfGoAlone(t *testing.T) {
	t.Parallel()
	var tx coretest.Tx
	for bad, want := range map[string]string{"secret\x00": " holds a NUL byte", "secret\xff": " is not valid UTF-8"} {
		for _, f := range limitedFields {
			m := core.Message{Topic: "t", Event: core.Event{Type: "T"}}
			*f.of(&m) = bad
			require.ErrorContains(t, enqueueInGo(t, &tx, m), f.name+want)
		}
		for _, headers := range []map[string]string{{bad: ""}, {"h": bad}} {
			err := enqueueInGo(t, &tx, core.Message{Topic: "t", Event: core.Event{Type: "T", Headers: headers}})
			require.ErrorContains(t, err, "in Headers"+want)
			assert.NotContains(t, err.Error(), "secret")
		}
	}
	large := core.Event{Type: "T", Payload: make([]byte, 1<<20)}
	w := writerFor(t, "", core.Route{Name: "r", MaxPayload: 1 << 20})
	for want, events := range map[string][]core.Event{
		"Payload is 1048577 bytes; the limit is 1048576": {large, {Type: "T", Payload: make([]byte, 1<<20+1)}},
		"Key and Unordered":                 {{Type: "T", Key: "k", Unordered: true}},
		"over the limit of 134217728 bytes": slices.Repeat([]core.Event{large}, 128),
	} {
		err := w.Enqueue(t.Context(), &tx, events...)
		require.ErrorIs(t, err, core.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	assert.Empty(t, tx.Messages())
}

func TestLimitsAndDefaultsOfSQLAlone(t *testing.T) {
	t.Parallel()
	url := writerDatabase(t, "")
	id := testenv.Value[string](t, url, "SELECT postern.enqueue('r', 't', 'T', 'x')")
	e := writtenEvents(t, url, "postern", "r")[0]
	assert.Equal(t, id, e.ID)
	assert.Equal(t, testenv.Value[string](t, url, "SELECT current_database()"), e.Source)
	assert.Equal(t, uuid.Version(7), uuid.MustParse(id).Version())
	assert.WithinDuration(t, e.OccurredAt, time.Unix(uuid.MustParse(id).Time().UnixTime()), time.Minute)

	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	for arguments, want := range map[string]string{
		`'', 't', 'T', ''`:                             "route is empty",
		`repeat('x', 256), 't', 'T', ''`:               "route is 256 bytes",
		`'r', NULL, 'T', ''`:                           "topic is empty",
		`'r', 't', 'T', NULL`:                          "payload is null",
		`'r', 't', 'T', '', headers => '[]'`:           "an object of strings",
		`'r', 't', 'T', '', headers => '{"a": 1}'`:     "an object of strings",
		`'r', 't', 'T', '', headers => '{"a": null}'`:  "an object of strings",
		`'r', 't', 'T', '', occurred_at => 'infinity'`: "occurred_at",
		`'r', 't', 'T', '', id => '` + id + `'`:        "SQLSTATE 23505",
	} {
		_, err := conn.Exec(t.Context(), "SELECT postern.enqueue("+arguments+")")
		require.ErrorContains(t, err, want)
	}
}
