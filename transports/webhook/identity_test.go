package webhook_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/webhook"
)

const structured = "application/cloudevents+json"

// sendAs posts a body as a sender that is not ours.
func sendAs(t *testing.T, h http.Handler, id, body string, pairs ...string) int {
	header := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		header.Add(pairs[i], pairs[i+1])
	}
	return status(h, signed(t, id, time.Now(), header, []byte(body)).build())
}

func (rc *receiver) takeIDs() (ids []string) {
	for _, e := range rc.take() {
		ids = append(ids, e.ID)
	}
	return ids
}

func TestThirdPartyIDsAreTakenAsSent(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	ids := []string{"aA", "a%41", "a%2541", `"aA"`, "b%42", "bB"}
	for range 2 {
		for _, id := range ids {
			require.Equal(t, 204, sendAs(t, h, id, `{}`))
		}
	}
	assert.Equal(t, ids, rc.takeIDs())
}

func TestRowsOfFormat1StillMatchTheirRepeats(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner", TrustHeaders: true})
	const (
		envelope = `{"specversion":"1.0","type":"T","data":{}}`
		encoded  = `{"specversion":"0.3","type":"T","datacontentencoding":"base64","data":"e30="}`
	)
	for id, payload := range map[string]string{"aA": `{"type":"T"}`, "beside": envelope, "encoded": `"e30="`} {
		testenv.Exec(t, rc.url, `INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash, broker)
			VALUES ('receiver', 'partner', $1, 'T', 'PROCESSED', now(), sha256($2), 'webhook')`, id, []byte(payload))
	}
	require.Equal(t, 204, sendAs(t, h, "a%41", `{"type":"T"}`))
	require.Equal(t, 204, sendAs(t, h, "beside", envelope, "content-type", structured, "ce-type", "T"))
	require.Equal(t, 204, sendAs(t, h, "encoded", encoded))
	assert.Empty(t, rc.takeIDs())
	assert.Zero(t, testenv.Value[int](t, rc.url, `SELECT count(*) FROM postern.inbox_conflict`))

	require.Equal(t, 204, sendAs(t, h, "%61A", `{"type":"T","n":2}`))
	assert.Equal(t, []string{"%61A"}, rc.takeIDs(), "another payload is another event")
}

// wholeAndStripped returns Postern's request, and its replay without the headers that only Postern signs.
func wholeAndStripped(t *testing.T, id string) (whole, stripped *http.Request) {
	m := &core.Message{Event: core.Event{ID: id, Source: "shop", Type: "T", ContentType: "application/json", Payload: []byte(`{}`)}}
	r := capture(t, webhook.TransportConfig{Secret: secret}, m)
	stripped = r.build()
	stripped.Header = http.Header{}
	for _, name := range []string{"webhook-id", "webhook-timestamp", "webhook-signature"} {
		stripped.Header.Set(name, r.header.Get(name))
	}
	return r.build(), stripped
}

func TestPosternIDIsDecodedAndItsStrippedReplayIsADuplicate(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	whole1, stripped1 := wholeAndStripped(t, "order.1")
	whole2, stripped2 := wholeAndStripped(t, "order.2")
	lookalike, _ := wholeAndStripped(t, "order%2E1")
	for _, r := range []*http.Request{whole1, stripped1, stripped2, whole2, lookalike} {
		require.Equal(t, 204, status(h, r))
	}
	assert.Equal(t, []string{"order.1", "order%2E2", "order%2E1"}, rc.takeIDs())
}

func TestEnvelopeCannotChangeASendersSourceOrID(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	const (
		envelope = `{"specversion":"1.0","id":"theirs","source":"bank","type":"Paid","subject":"50%25","data":{"n":1}}`
		nested   = `{"specversion":"1.0","type":"Paid","datacontenttype":"` + structured + `","data":` + envelope + `}`
	)
	for _, trust := range []bool{false, true} {
		h, id := rc.handler(webhook.HandlerConfig{Sender: "partner", TrustHeaders: trust}), core.NewID()
		require.Equal(t, 204, sendAs(t, h, id, envelope, "content-type", structured, "ce-id", "x", "ce-type", "Other"))
		require.Equal(t, 204, sendAs(t, h, id+"n", nested))
		assert.Equal(t, []core.Event{
			{ID: id, Source: "partner", Type: "Paid", Version: 1, ContentType: "application/json", Payload: []byte(`{"n":1}`), Headers: map[string]string{"ce_subject": "50%25"}},
			{ID: id + "n", Source: "partner", Type: "Paid", Version: 1, ContentType: structured, Payload: []byte(envelope)},
		}, rc.take())
	}
}

func TestExtensionIsSentAsTheBindingAsks(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	for _, name := range []string{"ce_subject", "ce-subject", "cloudEvents_Subject"} {
		m := message()
		m.Tenant, m.Headers = "", map[string]string{name: "Müller 50%.pdf"}
		r := capture(t, webhook.TransportConfig{Secret: secret}, m)
		assert.Equal(t, []string{"M%C3%BCller%2050%25.pdf"}, r.header.Values("ce-subject"), name)
		require.Equal(t, 204, status(h, r.build()))
		assert.Equal(t, map[string]string{"ce_subject": "Müller 50%.pdf"}, rc.take()[0].Headers, name)
	}
}

func TestHandlerAdmitsNoOneElseByDefault(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	_, err := webhook.NewHandler(rc.consumer, webhook.HandlerConfig{Secret: secret})
	assert.ErrorContains(t, err, "Sources")

	h := rc.handler(webhook.HandlerConfig{Sender: "partner", TrustHeaders: true})
	assert.Equal(t, 403, sendAs(t, h, "1", `{"specversion":"1.0","tenantid":"acme"}`))
	assert.Equal(t, 403, sendAs(t, h, "2", `{}`, "ce-tenantid", "acme"))
	assert.Empty(t, rc.take())
}

func TestOneSenderCannotSendAsAnother(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	shop := rc.handler(webhook.HandlerConfig{Secret: secret, Sources: []string{"shop"}, Tenants: []string{"acme"}})
	bank := rc.handler(webhook.HandlerConfig{Secret: otherSecret, Sources: []string{"bank"}, Tenants: []string{"globex"}})
	theirs := message()
	theirs.Source, theirs.Tenant = "bank", "globex"
	envelope := func(attribute string) func(*core.Message) {
		return func(m *core.Message) {
			m.ContentType, m.Payload = structured, []byte(`{"specversion":"1.0",`+attribute+`}`)
		}
	}
	for name, change := range map[string]func(*core.Message){
		"source":             func(m *core.Message) { m.Source = "bank" },
		"no source":          func(m *core.Message) { m.Source = "" },
		"tenant":             func(m *core.Message) { m.Tenant = "globex" },
		"undecodable":        func(m *core.Message) { m.Source, m.Version = "bank", -1 },
		"envelope's source":  envelope(`"source":"bank"`),
		"envelope's tenant":  envelope(`"TenantID":"globex"`),
		"tenant as a header": func(m *core.Message) { m.Tenant, m.Headers = "", map[string]string{"cloudEvents_tenantid": "globex"} },
	} {
		m := message()
		m.ID = theirs.ID
		change(m)
		assert.Equal(t, 403, status(shop, capture(t, webhook.TransportConfig{Secret: secret}, m).build()), name)
	}
	assert.Zero(t, testenv.Value[int](t, rc.url, `SELECT count(*) FROM postern.inbox_event`))

	ours := message()
	ours.ID = theirs.ID
	require.Equal(t, 204, status(shop, capture(t, webhook.TransportConfig{Secret: secret}, ours).build()))
	require.Equal(t, 204, status(bank, capture(t, webhook.TransportConfig{Secret: otherSecret}, theirs).build()))
	assert.Len(t, rc.take(), 2)
}

func TestSenderIsJudgedAsTheConsumerDecodes(t *testing.T) {
	t.Parallel()
	rc := newDecodingReceiver(t, func(m inbox.Message) (core.Event, error) {
		var e core.Event
		return e, json.Unmarshal(m.Body, &e)
	})
	h := rc.handler(webhook.HandlerConfig{Sender: "partner", Tenants: []string{"acme"}})
	assert.Equal(t, 403, sendAs(t, h, "1", `{"ID":"1","Source":"bank"}`))
	assert.Equal(t, 403, sendAs(t, h, "2", `{"ID":"2","Source":"partner","Tenant":"globex"}`))
	assert.Equal(t, 403, sendAs(t, h, "3", `{"ID":"3"}`))
	assert.Equal(t, 204, sendAs(t, h, "4", `{"ID":"4","Source":"partner","Tenant":"acme"}`))
	assert.Equal(t, 204, sendAs(t, h, "5", `not JSON`), "it is parked, and can pass for no event")
	assert.Equal(t, []string{"4"}, rc.takeIDs())

	h = rc.handler(webhook.HandlerConfig{Sender: "partner", Sources: []string{"partner/eu", ""}})
	assert.Equal(t, 204, sendAs(t, h, "6", `{"ID":"6","Source":"partner/eu"}`))
	assert.Equal(t, 204, sendAs(t, h, "7", `{"ID":"7"}`))
	assert.Equal(t, []string{"6", "7"}, rc.takeIDs())
}

func TestSenderThatCannotBeJudgedYetIsAskedAgain(t *testing.T) {
	t.Parallel()
	rc := newDecodingReceiver(t, func(inbox.Message) (core.Event, error) { return core.Event{}, core.Unavailable(nil) })
	assert.Equal(t, 503, sendAs(t, rc.handler(webhook.HandlerConfig{Sender: "partner", Timeout: time.Hour}), "1", `{}`))
}

func TestWebhookParkedByFormat1KeepsItsSenderAndID(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	const envelope = `{"specversion":"1.0","id":"theirs","source":"bank","type":"Paid","data":{"n":1}}`
	for _, test := range []struct{ id, sealed, wantType, wantPayload string }{
		{"beside", `{"broker":"webhook","headers":[["Ce-Type","Paid"],["content-type","` + structured + `"],["ce-source","partner"],["ce-id","beside"]]}`, "Paid", `{"n":1}`},
		{"nested", `{"broker":"webhook","content_type":"` + structured + `","headers":[["ce_type","Seen"],["ce-source","partner"],["ce-id","nested"]]}`, "Seen", envelope},
	} {
		require.Equal(t, 204, sendAs(t, rc.handler(webhook.HandlerConfig{Sender: "partner"}), test.id, `{"type":"Poison"}`))
		testenv.Exec(t, rc.url, `UPDATE postern.inbox_parked SET envelope = $1, payload = $2, status = 'FAILED', next_attempt_at = now() WHERE event_id = $3`,
			test.sealed, []byte(envelope), test.id)
		var got []core.Event
		testenv.Eventually(t, "the retry", func() bool { got = rc.take(); return len(got) > 0 })
		assert.Equal(t, []string{"partner", test.id, test.wantType, test.wantPayload}, []string{got[0].Source, got[0].ID, got[0].Type, string(got[0].Payload)})
	}
}

func TestByteOrderMarkHidesNoTypeOrEnvelope(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	const plain, envelope = "\ufeff" + `{"type":"Paid"}`, "\ufeff" + `{"specversion":"1.0","type":"Paid","data":{"n":1}}`
	require.Equal(t, 204, sendAs(t, h, "1", plain))
	require.Equal(t, 204, sendAs(t, h, "2", envelope, "content-type", "application/json"))
	require.Equal(t, 204, sendAs(t, h, "3", envelope, "content-type", structured))
	var got []string
	for _, e := range rc.take() {
		got = append(got, e.Type+" "+string(e.Payload))
	}
	assert.Equal(t, []string{"Paid " + plain, `Paid {"n":1}`, `Paid {"n":1}`}, got)
}

// insertAsFormat1 records a webhook with the body {} under its decoded id.
const insertAsFormat1 = `INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash, broker)
	VALUES ('receiver', 'partner', $1, '', 'PROCESSED', now(), sha256('{}'), 'webhook')`

func TestIDsStayApartAfterRetention(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	testenv.Exec(t, rc.url, insertAsFormat1, "bB")
	require.Equal(t, 204, sendAs(t, h, "aA", `{}`))
	// Each repeat leaves a record again, whose tombstone must say the same.
	for range 3 {
		testenv.Exec(t, rc.url, `DELETE FROM postern.inbox_event`) // Only tombstones stay.
		require.Equal(t, 204, sendAs(t, h, "a%41", `{}`))
		require.Equal(t, 204, sendAs(t, h, "b%42", `{}`))
	}
	assert.Equal(t, []string{"aA", "a%41"}, rc.takeIDs())
	assert.Zero(t, testenv.Value[int](t, rc.url, `SELECT count(*) FROM postern.inbox_parked`))
}

func TestRepeatWaitsForFormat1sTransaction(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	other, err := testenv.Open(t, "pgx", rc.url).Begin()
	require.NoError(t, err)
	defer other.Rollback()
	_, err = other.Exec(insertAsFormat1, "aA")
	require.NoError(t, err)

	answer := make(chan int, 1)
	go func() { answer <- sendAs(t, h, "a%41", `{}`) }()
	testenv.Eventually(t, "the repeat to wait", func() bool {
		return len(answer) > 0 || testenv.Value[bool](t, rc.url,
			`SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')`)
	})
	require.NoError(t, other.Commit())
	assert.Equal(t, 204, <-answer)
	assert.Empty(t, rc.takeIDs())
}

func TestRequestAndItsStrippedReplayAtOnceAreOneEvent(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner"})
	const events = 3
	for i := range events {
		whole, stripped := wholeAndStripped(t, fmt.Sprint("order.", i))
		var both sync.WaitGroup
		both.Go(func() { assert.Equal(t, 204, status(h, whole)) })
		both.Go(func() { assert.Equal(t, 204, status(h, stripped)) })
		both.Wait()
	}
	assert.Len(t, rc.takeIDs(), events)
}
