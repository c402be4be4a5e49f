package inbox

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
)

func headers(pairs ...string) (all []Header) {
	for i := 0; i < len(pairs); i += 2 {
		all = append(all, Header{pairs[i], pairs[i+1]})
	}
	return all
}

func structured(body string) Message {
	return Message{Headers: headers("Content-Type", "Application/CloudEvents+JSON; charset=UTF-8"), Body: []byte(body)}
}

func TestDecodeUndoesAttributesUnderEveryPrefix(t *testing.T) {
	want := core.Event{
		ID: "1", Source: "shop", Type: "Paid", Version: 2, Tenant: "t", AggregateType: "ORDER", AggregateID: "o", AggregateVersion: 1 << 40,
		Key: "t:o", Payload: []byte("{}"), ContentType: "application/json", Headers: map[string]string{"Region": "eu"},
		CorrelationID: "c", CausationID: "d", TraceParent: "p", TraceState: "s", OccurredAt: time.Unix(1, 5).UTC(),
	}
	for _, prefix := range []string{"ce_", "Ce-", "cloudEvents_", "cloudEvents:", "CE_"} {
		m := Message{Key: "other", ID: "other", Body: want.Payload, Headers: headers("content-type", "application/json", "Region", "eu", "traceparent", "other")}
		for name, value := range want.Attributes {
			m.Headers = append(m.Headers, Header{prefix + name, value})
		}
		got, err := Decode(m)
		require.NoError(t, err)
		assert.Equal(t, want, got, prefix)
	}
}

var decodings = []struct {
	name    string
	m       Message
	id      string
	payload string
	problem string
}{
	{name: "nothing"},
	{name: "amqp", m: Message{ID: "m"}, id: "m"},
	{name: "debezium", m: Message{Headers: headers("id", "d", "ce_aggregateversion", "")}, id: "d"},
	{name: "debezium's JSON converter", m: Message{Headers: headers("id", `"d"`)}, id: "d"},
	{name: "watermill over an entity's id", m: Message{Headers: headers("_watermill_message_uuid", "w", "id", "7")}, id: "w"},
	{name: "amqp over an entity's id", m: Message{ID: "m", Headers: headers("id", "7")}, id: "m"},
	{name: "empty id", m: Message{ID: "m", Headers: headers("ce_id", "")}, id: "m"},
	{name: "last header", m: Message{Headers: headers("ce_id", "1", "ce_id", "2")}, id: "2"},
	{name: "http is decoded once", m: Message{Headers: headers("Ce-Id", `"a%20%2541"`)}, id: "a %41"},
	{name: "stray percent", m: Message{Headers: headers("ce-id", "5%")}, id: "5%"},
	{name: "kafka is not decoded", m: Message{Headers: headers("ce_id", "a%20")}, id: "a%20"},
	{name: "odd time", m: Message{Headers: headers("ce_id", "1", "ce_time", "noon")}, id: "1"},
	{name: "odd version", m: Message{Headers: headers("ce_id", "1", "ce_eventversion", "v2")}, id: "1", problem: "eventversion"},
	{name: "negative version", m: Message{Headers: headers("ce_id", "1", "ce_aggregateversion", "-1")}, id: "1", problem: "aggregateversion"},
	{name: "structured", m: structured(`{"id":"1","aggregateversion":3,"data":{"a": 1}}`), id: "1", payload: `{"a": 1}`},
	{name: "numeric id", m: structured(`{"id":12345678901234567890,"data":null}`), id: "12345678901234567890"},
	{name: "JSON string", m: structured(`{"id":"1","data":"a"}`), id: "1", payload: `"a"`},
	{name: "text", m: structured(`{"id":"1","datacontenttype":"text/plain","data":"a\n"}`), id: "1", payload: "a\n"},
	{name: "base64", m: structured(`{"id":"1","data_base64":"AP8="}`), id: "1", payload: "\x00\xff"},
	{name: "bad base64", m: structured(`{"id":"1","data_base64":[1]}`), id: "1", problem: "base64"},
	{name: "two datas", m: structured(`{"id":"1","data":1,"data_base64":""}`), id: "1", problem: "both"},
	{name: "object id", m: structured(`{"id":{}}`), problem: "id is not a string"},
	{name: "not JSON", m: structured(`{"id":`), problem: "JSON object"},
	{name: "bad UTF-8", m: structured("{\"id\":\"\xff\"}"), problem: "JSON object"},
	{name: "batch", m: Message{ContentType: "application/cloudevents-batch+json", Body: []byte("[]")}, problem: "single event"},
	{name: "structured beside headers", m: Message{ContentType: "application/cloudevents+json", Headers: headers("ce_id", "outer"), Body: []byte(`{"id":"inner","data":1}`)}, id: "inner", payload: "1"},
}

func TestDecode(t *testing.T) {
	for _, tt := range decodings {
		t.Run(tt.name, func(t *testing.T) {
			e, err := Decode(tt.m)
			assert.Equal(t, tt.id, e.ID)
			if tt.problem != "" {
				assert.ErrorContains(t, err, tt.problem)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tt.payload, string(e.Payload))
		})
	}
}

// Whatever arrives must be fit to store, and come back the same.
func FuzzDecode(f *testing.F) {
	for _, tt := range decodings {
		h := slices.Concat(tt.m.Headers, make([]Header, 2))
		f.Add(h[0].Name, h[0].Value, h[1].Name, h[1].Value, tt.m.ContentType, tt.m.Body)
	}
	f.Add("ce_id", strings.Repeat("é", 5000), "ce_partitionkey", "\x00\xff%", "", []byte{})
	f.Add("ce_aggregateid", "\xed\xa0\x80", "ce_aggregateversion", "9223372036854775807", "\x00", []byte{0})
	f.Fuzz(func(t *testing.T, name1, value1, name2, value2, contentType string, body []byte) {
		m := Message{Key: value2, Type: value1, Headers: headers(name1, value1, name2, value2), ContentType: contentType, Body: body}
		e, err := Decode(m)
		if err == nil {
			assert.Positive(t, e.Version)
			assert.GreaterOrEqual(t, e.AggregateVersion, int64(0))
		}
		a := newArrival(Config{HoldEarly: true}, &m, &e)
		assert.NotEmpty(t, a.ID)
		assert.True(t, storable(a.ID, maxNameBytes) && storable(a.Source, maxNameBytes) && storable(a.Key, maxKeyBytes))
		assert.True(t, storable(a.Aggregate, 2000) && storable(a.Type+" "+a.Tenant+" "+a.AggregateID+" "+a.Correlation+" "+a.Broker+" "+a.Topic, 1<<16))

		sealed, err := marshalStored(&m)
		require.NoError(t, err)
		assert.NotContains(t, strings.ReplaceAll(sealed, `\\`, ""), `\u0000`)
		opened, err := unmarshalStored(sealed, body)
		require.NoError(t, err)
		assert.Equal(t, m, opened)
	})
}

func TestDifferentIDsStayDifferent(t *testing.T) {
	long := strings.Repeat("x", 300)
	ids := []string{long, long + "y", text.Indexable(long, maxNameBytes), "a\x00", "a\xff", "a?", strings.Repeat("<", 255)}
	stored := map[string]bool{}
	for _, id := range ids {
		stored[text.Indexable(id, maxNameBytes)] = true
		e := core.Event{ID: id, Source: id, Tenant: id, AggregateType: id, AggregateID: id, AggregateVersion: 1}
		assert.Less(t, len(newArrival(Config{SkipStale: true}, &Message{}, &e).Aggregate), 2000, "it must fit an index entry")
	}
	assert.Len(t, stored, len(ids))
}

func storable(s string, limit int) bool {
	return len(s) <= limit && strings.IndexByte(s, 0) < 0 && utf8.ValidString(s)
}
