package core_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

func TestWriterDefaults(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		event core.Event
		key   string
	}{
		{core.Event{Tenant: "acme", AggregateID: "1"}, "acme:1"},
		{core.Event{AggregateID: "1"}, "1"},
		{core.Event{Tenant: "acme"}, ""},
		{core.Event{AggregateID: "1", Key: "own"}, "own"},
		{core.Event{AggregateID: "1", Unordered: true}, ""},
	} {
		var tx coretest.Tx
		tt.event.Type = "T"
		require.NoError(t, writerFor(t, "", core.Route{Name: "r"}).Enqueue(t.Context(), &tx, tt.event))
		m := tx.RequireEnqueued(t, core.Event{Source: "test", Version: 1, ContentType: "application/json"})
		assert.Equal(t, tt.key, m.Key)
		assert.Equal(t, "r", m.Topic)
		assert.Equal(t, uuid.Version(7), uuid.MustParse(m.ID).Version())
		assert.WithinDuration(t, time.Now(), m.OccurredAt, time.Minute)
	}
}

func TestWriterRoutes(t *testing.T) {
	t.Parallel()
	refusal := errors.New("refusal")
	w := writerFor(t, "",
		core.Route{Name: "quotes", Match: core.Aggregate("QUOTE")},
		core.Route{Name: "audit", Match: core.Type("Audited", "Skipped", "Refused", "Both"), Reshape: func(m *core.Message) error {
			return map[string]error{"Skipped": core.ErrSkip, "Refused": refusal, "Both": errors.Join(refusal, core.ErrSkip)}[m.Type]
		}},
		core.Route{Name: "cache", Auxiliary: true, Match: core.Aggregate("QUOTE", "PRICE")},
	)
	for _, tt := range []struct {
		name   string
		event  core.Event
		routes []string
		err    error
	}{
		{"every match gets a copy", core.Event{Type: "Audited", AggregateType: "QUOTE"}, []string{"quotes", "audit", "cache"}, nil},
		{"a skip leaves the others", core.Event{Type: "Skipped", AggregateType: "QUOTE"}, []string{"quotes", "cache"}, nil},
		{"a skip hides no error", core.Event{Type: "Both", AggregateType: "QUOTE"}, nil, refusal},
		{"no match", core.Event{Type: "T"}, nil, core.ErrNoRoute},
		{"the only match skips", core.Event{Type: "Skipped"}, nil, core.ErrNoRoute},
		{"an auxiliary route is not enough", core.Event{Type: "T", AggregateType: "PRICE"}, nil, core.ErrNoRoute},
		{"unless that is all it wants", core.Event{Type: "T", AggregateType: "QUOTE", AuxiliaryOnly: true}, []string{"cache"}, nil},
		{"and then it needs one", core.Event{Type: "Audited", AuxiliaryOnly: true}, nil, core.ErrNoRoute},
		{"one route's error refuses all", core.Event{Type: "Refused", AggregateType: "QUOTE"}, nil, refusal},
	} {
		var tx coretest.Tx
		require.ErrorIs(t, w.Enqueue(t.Context(), &tx, tt.event), tt.err, tt.name)
		var routes []string
		for _, m := range tx.Messages() {
			routes = append(routes, m.Route)
			assert.Equal(t, tx.Messages()[0].ID, m.ID)
		}
		assert.Equal(t, tt.routes, routes, tt.name)
	}
}

func TestWriterReshapesOneRoutesCopy(t *testing.T) {
	t.Parallel()
	w := writerFor(t, "", core.Route{Name: "reshaped", Reshape: func(m *core.Message) error {
		m.Headers["h"], m.Payload, m.Topic = "changed", []byte("changed"), "changed"
		return nil
	}}, core.Route{Name: "plain"})
	var tx coretest.Tx
	require.NoError(t, w.Enqueue(t.Context(), &tx,
		core.Event{Type: "T", Payload: []byte("own"), Headers: map[string]string{"h": "own"}},
		core.Event{Type: "NoHeaders"}))
	assert.Equal(t, "changed", tx.RequireEnqueued(t, core.Event{Type: "NoHeaders", Headers: map[string]string{"h": "changed"}}).Topic)
	assert.Equal(t, "plain", tx.RequireEnqueued(t, core.Event{Payload: []byte("own"), Headers: map[string]string{"h": "own"}}).Topic)
}

func TestWriterCheckRefusesTheWholeCall(t *testing.T) {
	t.Parallel()
	refusal := errors.New("refusal")
	w, err := core.NewWriter(core.WriterConfig{Source: "s", Routes: []core.Route{{Name: "r"}}, Check: func(e core.Event) error {
		return map[string]error{"s/Bad": refusal}[e.Source+"/"+e.Type]
	}})
	require.NoError(t, err)
	var tx coretest.Tx
	require.ErrorIs(t, w.Enqueue(t.Context(), &tx, core.Event{Type: "Good"}, core.Event{Type: "Bad"}), refusal)
	assert.Empty(t, tx.Messages())
}

func TestWriterTakesCorrelationAndTraceFromTheContext(t *testing.T) {
	t.Parallel()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	ctx := t.Context()
	enqueued := func(cause *core.Event, own core.Event) core.Event {
		ctx := core.WithCausation(core.WithCorrelation(ctx, "request"), "click")
		if cause != nil {
			ctx = core.CausedBy(ctx, *cause)
		}
		var tx coretest.Tx
		own.Type = "T"
		require.NoError(t, writerFor(t, "", core.Route{Name: "r"}).Enqueue(ctx, &tx, own))
		m := tx.Messages()[0]
		return core.Event{CorrelationID: m.CorrelationID, CausationID: m.CausationID, TraceParent: m.TraceParent, TraceState: m.TraceState}
	}
	own := core.Event{CorrelationID: "a", CausationID: "b", TraceParent: "c"}
	assert.Equal(t, core.Event{CorrelationID: "request", CausationID: "click"}, enqueued(nil, core.Event{}))
	assert.Equal(t, own, enqueued(&core.Event{ID: "e", TraceParent: parent}, own))
	assert.Equal(t, core.Event{CorrelationID: "e", CausationID: "e"}, enqueued(&core.Event{ID: "e"}, core.Event{}))
	assert.Equal(t, core.Event{CorrelationID: "chain", CausationID: "e", TraceParent: parent, TraceState: "v=1"},
		enqueued(&core.Event{ID: "e", CorrelationID: "chain", TraceParent: parent, TraceState: "v=1"}, core.Event{}))
	assert.Zero(t, enqueued(&core.Event{ID: "foreign\x00", TraceParent: "nonsense"}, core.Event{}))
}

func TestWriterRefusesBadConfiguration(t *testing.T) {
	t.Parallel()
	routes := func(routes ...core.Route) core.WriterConfig { return core.WriterConfig{Source: "s", Routes: routes} }
	long := strings.Repeat("x", 256)
	for want, cfg := range map[string]core.WriterConfig{
		"Source is empty":          {Routes: []core.Route{{Name: "r"}}},
		"Source is 256 bytes":      {Source: long, Routes: []core.Route{{Name: "r"}}},
		"Schema is 256 bytes":      {Source: "s", Schema: long, Routes: []core.Route{{Name: "r"}}},
		"Routes is empty":          routes(),
		"Routes[0]: Name is empty": routes(core.Route{}),
		`"r" is used twice`:        routes(core.Route{Name: "r"}, core.Route{Name: "r"}),
		"Topic is 256 bytes":       routes(core.Route{Name: "r", Topic: long}),
		"MaxPayload is 8388609":    routes(core.Route{Name: "r", MaxPayload: 8<<20 + 1}),
	} {
		_, err := core.NewWriter(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestPrepareReturnsWhatEnqueueStores(t *testing.T) {
	t.Parallel()
	w := writerFor(t, "", core.Route{Name: "a"}, core.Route{Name: "b", Topic: "t"})
	e := core.Event{ID: "1", Type: "T", AggregateID: "q", OccurredAt: time.Now()}
	var tx coretest.Tx
	require.NoError(t, w.Enqueue(t.Context(), &tx, e))
	prepared, err := w.Prepare(t.Context(), e)
	require.NoError(t, err)
	require.Len(t, prepared, 2)
	assert.Equal(t, tx.Messages(), prepared)
	_, err = w.Prepare(t.Context(), core.Event{})
	require.ErrorIs(t, err, core.ErrInvalid)
}
