package contract_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
)

type paid struct {
	Cents int64     `json:"cents"`
	Email string    `json:"email,omitempty"`
	At    time.Time `json:"at,omitzero"`
}

var (
	paidV1 = contract.Define[string]("Paid", 1)
	paidV2 = contract.Define[int64]("Paid", 2)
	paidV3 = contract.Define[paid]("Paid", 3).WithSchema(`{
		"type": "object", "required": ["cents"],
		"properties": {"cents": {"$ref": "#/$defs/money"}, "email": {"format": "email"}, "at": true},
		"additionalProperties": {"type": "boolean"},
		"$defs": {"money": {"type": "integer", "minimum": 1}}}`)
)

func event(kind string, version int, payload string) core.Event {
	return core.Event{Type: kind, Version: version, Payload: []byte(payload)}
}

func paidMux(handler func(paid) error) *contract.Mux[core.Tx] {
	var mux contract.Mux[core.Tx]
	contract.Handle(&mux, paidV3, func(_ context.Context, _ core.Tx, _ core.Event, p paid) error { return handler(p) })
	contract.Upgrade(&mux, paidV2, paidV3, func(cents int64) (paid, error) { return paid{Cents: cents}, nil })
	contract.Upgrade(&mux, paidV1, paidV2, func(cents string) (int64, error) { return strconv.ParseInt(cents, 10, 64) })
	return &mux
}

func TestHandlerGetsItsStructFromEveryVersion(t *testing.T) {
	for name, e := range map[string]core.Event{
		"current":         event("Paid", 3, `{"cents":7}`),
		"unknown fields":  event("Paid", 3, `{"cents":7,"added":{"a":1}}`),
		"byte order mark": event("Paid", 3, "\ufeff{\"cents\":7}\r\n"),
		"one upgrade":     event("Paid", 2, `7`),
		"two upgrades":    event("Paid", 1, `"7"`),
		"no version":      event("Paid", 0, `"7"`),
	} {
		var got paid
		require.NoError(t, paidMux(func(p paid) error { got = p; return nil }).Dispatch(t.Context(), nil, e), name)
		assert.Equal(t, paid{Cents: 7}, got, name)
	}
}

type stamp struct {
	By string `json:"by"`
}

type order struct {
	stamp
	Cents    int64           `json:"cents"`
	Lines    []*paid         `json:"lines"`
	ByName   map[string]paid `json:"byName"`
	Counts   map[string]int  `json:"counts"`
	Raw      json.RawMessage `json:"raw"`
	Lower    string          `json:"id"`
	Upper    string          `json:"ID"`
	Stock    int             `json:"stock"`
	Untagged int
}

func TestUnknownFieldNeverFillsAKnownOne(t *testing.T) {
	var mux contract.Mux[core.Tx]
	contract.Handle(&mux, contract.Define[order]("Order", 1), nil)
	for payload, want := range map[string]order{
		`{"cents":5,"Cents":0}`:                      {Cents: 5},
		`{ "CENTS" : {"a":["}"]}, "cents" : 5 }`:     {Cents: 5},
		`{"raw":"\"","cents":5,"\u0043ents":1e999}`:  {Cents: 5, Raw: []byte(`"\""`)},
		`{"stock":5,"stoc` + "\u212a" + `":0}`:       {Stock: 5},
		`{"by":"a","By":"b"}`:                        {stamp: stamp{"a"}},
		`{"lines":[null,{"cents":5,"Cents":0}]}`:     {Lines: []*paid{nil, {Cents: 5}}},
		`{"byName":{"Cents":{"cents":5,"Cents":0}}}`: {ByName: map[string]paid{"Cents": {Cents: 5}}},
		`{"counts":{"cents":1,"Cents":2}}`:           {Counts: map[string]int{"cents": 1, "Cents": 2}},
		`{"raw":{"cents":1, "Cents":2}}`:             {Raw: []byte(`{"cents":1, "Cents":2}`)},
		`{"id":"a","ID":"b","Id":"c"}`:               {Lower: "a", Upper: "b"},
		`{"Cents":5}`:                                {Cents: 5},
		`{"untagged":5}`:                             {Untagged: 5},
	} {
		e := event("Order", 1, payload)
		got, err := mux.Try(e)
		require.NoError(t, err, payload)
		assert.Equal(t, want, got, payload)
		assert.Equal(t, payload, string(e.Payload))
	}
	contract.Handle(&mux, paidV3, nil)
	for _, tt := range []struct {
		event core.Event
		field string
	}{
		{event("Order", 1, `{"Cents":5,"CENTS":0}`), "cents"},
		{event("Order", 1, `{"untagged":5,"Untagged":0}`), "Untagged"},
		{event("Paid", 3, `{"cents":5,"Email":"unchecked"}`), "email"},
	} {
		_, err := mux.Try(tt.event)
		require.ErrorContains(t, err, strconv.Quote(tt.field))
		assert.Equal(t, "undecodable", core.Classify(err).Code)
	}
}

func TestOnlyAnUnregisteredTypeIsSkipped(t *testing.T) {
	mux := paidMux(func(paid) error { panic("handled") })
	require.ErrorIs(t, mux.Dispatch(t.Context(), nil, event("Refunded", 1, `not JSON`)), core.ErrSkip)
	for _, tt := range []struct {
		event core.Event
		kind  core.FailureKind
		code  string
	}{
		{event("Paid", 4, `{}`), core.KindRetryable, "unknown_version"},
		{event("", 1, `{}`), core.KindPermanent, "no_type"},
		{event("Paid", 3, ``), core.KindPermanent, "undecodable"},
		{event("Paid", 3, " null\n"), core.KindPermanent, "undecodable"},
		{event("Paid", 3, `{"cents":1} secret`), core.KindPermanent, "undecodable"},
		{event("Paid", 3, `{"cents":4111.5}`), core.KindPermanent, "undecodable"},
		{event("Paid", 3, `{"at":"secret"}`), core.KindPermanent, "undecodable"},
		{event("Paid", 3, "{\"email\":\"\xff\"}"), core.KindPermanent, "undecodable"},
		{event("Paid", 1, `"seven"`), core.KindPlain, "error"},
	} {
		err := mux.Dispatch(t.Context(), nil, tt.event)
		require.Error(t, err, "%s", tt.event.Payload)
		assert.NotErrorIs(t, err, core.ErrSkip)
		assert.Equal(t, tt.kind, core.Classify(err).Kind, "%v", err)
		assert.Equal(t, tt.code, core.Classify(err).Code, "%v", err)
		assert.NotRegexp(t, "secret|4111", err.Error())
	}
}

func TestHandlersErrorIsPassedOn(t *testing.T) {
	want := core.Unavailable(errors.New("down"))
	assert.Same(t, want, paidMux(func(paid) error { return want }).Dispatch(t.Context(), nil, event("Paid", 2, `1`)))
}

func TestEventTakesItsNameFromTheDefinition(t *testing.T) {
	e, err := paidV3.Event(paid{Cents: 5}, core.Event{Tenant: "acme"})
	require.NoError(t, err)
	assert.Equal(t, core.Event{Type: "Paid", Version: 3, Tenant: "acme", Payload: []byte(`{"cents":5}`)}, e)

	for _, e := range []core.Event{{Type: "Settled"}, {Version: 2}, {Payload: []byte(`{}`)}} {
		_, err = paidV3.Event(paid{Cents: 5}, e)
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	_, err = paidV3.Event(paid{}, core.Event{})
	require.ErrorIs(t, err, core.ErrInvalid, "the schema applies without a Check")
	_, err = contract.Define[*paid]("Paid", 1).Event(nil, core.Event{})
	require.ErrorIs(t, err, core.ErrInvalid, "no consumer could decode it")
}

func TestCheckNamesTheBrokenRuleAndNoValue(t *testing.T) {
	check := contract.Check(paidV2, paidV3)
	require.NoError(t, check(event("Paid", 3, `{"cents":1,"email":"a@example.com"}`)))
	require.NoError(t, check(event("Paid", 2, `1`)))
	require.NoError(t, check(core.Event{Type: "Touched", AuxiliaryOnly: true}))
	for _, tt := range []struct {
		event core.Event
		want  string
	}{
		{event("Settled", 3, `{"cents":1}`), "not among the definitions"},
		{event("Paid", 1, `"1"`), "not among the definitions"},
		{event("Paid", 2, `"secret"`), "does not fit a int64"},
		{event("Paid", 3, `{}`), "#/required (cents missing)"},
		{event("Paid", 3, `{"cents":-4111}`), "#/$defs/money/minimum"},
		{event("Paid", 3, `{"cents":1,"email":"secret"}`), "#/properties/email/format"},
		{event("Paid", 3, `{"cents":1,"secret":1}`), "#/additionalProperties/type (got number, want boolean)"},
		{event("Paid", 3, `{"cents":1e99999999}`), "the payload"},
		{event("Paid", 3, `{"cents":1} secret`), "not JSON"},
		{event("Paid", 3, `{"cents":`), "not JSON"},
	} {
		err := check(tt.event)
		require.ErrorIs(t, err, core.ErrInvalid, "%s", tt.event.Payload)
		assert.ErrorContains(t, err, tt.want)
		assert.NotRegexp(t, "secret|4111", err.Error())
	}
	huge := contract.Check(paidV2.WithSchema(`{"minimum":0}`))
	assert.ErrorContains(t, huge(event("Paid", 2, `1e99999999`)), "out of range")
}

func TestSchemaLoadsNoOtherDocument(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write([]byte(`{}`))
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))

	for _, keyword := range []string{"$ref", "$schema"} {
		for _, target := range []string{server.URL, "file://" + file} {
			assert.Panics(t, func() { paidV1.WithSchema(`{"` + keyword + `":"` + target + `"}`) })
		}
	}
	assert.Zero(t, requests.Load())
	assert.NotPanics(t, func() { paidV1.WithSchema(`{"$schema":"http://json-schema.org/draft-07/schema#"}`) }, "the drafts are built in")
}

func TestMistakesInDefinitionsPanicAtOnce(t *testing.T) {
	same := func(p paid) (paid, error) { return p, nil }
	v4 := contract.Define[paid]("Paid", 4)
	for name, mistake := range map[string]func(){
		"no name":          func() { contract.Define[paid]("", 1) },
		"version 0":        func() { contract.Define[paid]("Paid", 0) },
		"schema not JSON":  func() { paidV1.WithSchema(`{`) },
		"schema invalid":   func() { paidV1.WithSchema(`{"type":"text"}`) },
		"checked twice":    func() { contract.Check(paidV1, paidV1) },
		"registered twice": func() { contract.Upgrade(paidMux(nil), paidV3, paidV3, same) },
		"unknown target":   func() { contract.Upgrade(paidMux(nil), v4, v4, same) },
		"other payload":    func() { contract.Upgrade(paidMux(nil), v4, contract.Define[paid]("Paid", 2), same) },
	} {
		assert.Panics(t, mistake, name)
	}
}

func FuzzPayloadsNeverPanic(f *testing.F) {
	for _, seed := range []string{`{"cents":1}`, `{"cents":1e99999999}`, `[[[`, "\ufeff", `{"at":"x"}`} {
		f.Add([]byte(seed))
	}
	check, mux := contract.Check(paidV3), paidMux(func(paid) error { return nil })
	f.Fuzz(func(t *testing.T, payload []byte) {
		e := core.Event{Type: "Paid", Version: 3, Payload: payload}
		if err := check(e); err != nil {
			require.ErrorIs(t, err, core.ErrInvalid)
		}
		if err := mux.Dispatch(t.Context(), nil, e); err != nil {
			require.Equal(t, "undecodable", core.Classify(err).Code)
		}
	})
}
