package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

const (
	paidEnvelope   = `{"specversion":"1.0","id":"inner","source":"shop","type":"Paid","data":{"cents":5}}`
	base64Envelope = `{"specversion":"0.3","id":"old","source":"shop","type":"Paid","datacontentencoding":"Base64","data":"eyJjZW50cyI6NX0="}`
)

func withHeaders(body string, pairs ...string) inbox.Message {
	m := inbox.Message{Body: []byte(body)}
	for i := 0; i < len(pairs); i += 2 {
		m.Headers = append(m.Headers, inbox.Header{Name: pairs[i], Value: pairs[i+1]})
	}
	return m
}

func TestContentTypePicksTheMode(t *testing.T) {
	t.Parallel()
	beside := func(name, contentType string) inbox.Message {
		return withHeaders(paidEnvelope, name, contentType,
			"ce_id", "outer", "ce_source", "relay", "ce_type", "Wrapped", "ce_tenantid", "acme", "ce_datacontenttype", contentType)
	}
	for _, contentType := range []string{"application/cloudevents+json", " Application/CloudEvents+JSON ; charset=utf-8"} {
		e, err := inbox.Decode(beside("Content-Type", contentType))
		require.NoError(t, err)
		assert.Equal(t, core.Event{
			ID: "inner", Source: "shop", Type: "Paid", Version: 1, Tenant: "acme", ContentType: "application/json", Payload: []byte(`{"cents":5}`),
		}, e, "the headers only fill what the envelope lacks")
	}
	for _, contentType := range []string{"application/cloudevents-batch+json", "application/cloudevents+avro"} {
		_, err := inbox.Decode(beside("content-type", contentType))
		assert.ErrorContains(t, err, "only a single event in JSON", contentType)
	}
	e, err := inbox.Decode(beside("x-other", "application/cloudevents+json"))
	require.NoError(t, err)
	assert.Equal(t, "outer "+paidEnvelope, e.ID+" "+string(e.Payload), "datacontenttype alone describes the data")
}

func TestVersion03DataIsDecoded(t *testing.T) {
	t.Parallel()
	binary := func(version, encoding, body string) inbox.Message {
		return withHeaders(body, "ce-specversion", version, "ce-id", "1", "ce-datacontentencoding", encoding)
	}
	for name, m := range map[string]inbox.Message{
		"structured":    withHeaders(base64Envelope, "content-type", "application/cloudevents+json"),
		"binary":        binary("0.3", "base64", "eyJjZW50\r\ncyI6NX0="),
		"binary quoted": binary("0.3", "base64", `"eyJjZW50cyI6NX0="`),
		"printable":     binary("0.3", "quoted-printable", `=7B"cents":5}`),
		"8bit":          binary("0.3", "8bit", `{"cents":5}`),
	} {
		e, err := inbox.Decode(m)
		require.NoError(t, err, name)
		assert.Equal(t, `{"cents":5}`, string(e.Payload), name)
		assert.Empty(t, e.Headers, "%s: sent on, the attribute would be untrue", name)
	}
	for _, m := range []inbox.Message{binary("0.3", "base64", "s3cret!"), binary("0.3", "gzip", "")} {
		_, err := inbox.Decode(m)
		assert.ErrorContains(t, err, "datacontentencoding")
	}
	e, err := inbox.Decode(binary("1.0", "base64", "e30="))
	require.NoError(t, err)
	assert.Equal(t, "e30=", string(e.Payload), "in 1.0 it is an extension like any other")
}

func TestExtensionHasOneNameAlsoAfterParking(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	seen, mended := make(chan core.Event, 1), make(chan struct{}, 1)
	c, _ := db.Start(inbox.Config{}, func(_ context.Context, _ pgx.Tx, e core.Event) error {
		seen <- e
		if len(mended) == 0 {
			return core.Permanent(errors.New("not yet"))
		}
		<-mended
		return nil
	})
	const subject = "Müller 50%.pdf"
	for id, m := range map[string]inbox.Message{
		"http":       withHeaders("", "Ce-Subject", "M%C3%BCller%2050%25.pdf"),
		"unencoded":  withHeaders("", "ce-subject", subject),
		"kafka":      withHeaders("", "ce_subject", subject),
		"amqp":       withHeaders("", "cloudEvents:subject", subject),
		"structured": withHeaders(`{"Subject":"`+subject+`"}`, "content-type", "application/cloudevents+json", "ce-subject", "other"),
	} {
		m.ID = id
		handle(t, c, m)
		assert.Equal(t, map[string]string{"ce_subject": subject}, (<-seen).Headers, id)
		if id == "http" {
			mended <- struct{}{}
			db.Operate("retry", id)
			assert.Equal(t, map[string]string{"ce_subject": subject}, (<-seen).Headers)
			db.WaitStatus(id, "PROCESSED")
		}
	}
}

func TestRowsOfFormat1StillMatchTheirRepeats(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	const structured = "application/cloudevents+json"
	// Each is what format 1 stored for the message.
	rows := []struct {
		m                              inbox.Message
		source, id, eventType, payload string
	}{
		{withHeaders(paidEnvelope, "content-type", structured, "ce_id", "outer", "ce_source", "relay", "ce_type", "Wrapped"), "relay", "outer", "Wrapped", paidEnvelope},
		{withHeaders(paidEnvelope, "content-type", structured, "ce_id", "inner"), "", "inner", "", paidEnvelope},
		{withHeaders(base64Envelope, "content-type", structured), "shop", "old", "Paid", `"eyJjZW50cyI6NX0="`},
		{withHeaders("e30=", "ce_specversion", "0.3", "ce_id", "b", "ce_datacontentencoding", "base64"), "", "b", "", "e30="},
	}
	c, _ := db.Start(inbox.Config{}, apply)
	for _, row := range rows {
		db.Exec(`INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash)
			VALUES ('test', $1, $2, $3, 'PROCESSED', now(), sha256($4))`, row.source, row.id, row.eventType, []byte(row.payload))
		assert.Equal(t, inbox.Duplicate, handle(t, c, row.m), row.id)
	}
	assert.Empty(t, db.Effects())

	unknown := withHeaders(paidEnvelope, "content-type", structured, "ce_id", "unknown")
	assert.Equal(t, inbox.Processed, handle(t, c, unknown))
	assert.Equal(t, inbox.Duplicate, handle(t, c, unknown))
	assert.Equal(t, []string{`{"cents":5}`}, db.Effects())
}

func TestUnsetAttributeOfAnEnvelopeHidesNoHeader(t *testing.T) {
	t.Parallel()
	e, err := inbox.Decode(withHeaders(`{"id":"1","partitionkey":"","tenantid":"","aggregateversion":0}`,
		"content-type", "application/cloudevents+json", "ce_partitionkey", "k", "ce_tenantid", "acme", "ce_aggregateversion", "3"))
	require.NoError(t, err)
	assert.Equal(t, core.Event{ID: "1", Version: 1, Key: "k", Tenant: "acme", AggregateVersion: 3}, e)
}

func TestRepeatOfFormat1IsKnownInABatchAndByItsTombstone(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	const structured = "application/cloudevents+json"
	sameName := withHeaders(paidEnvelope, "content-type", structured, "ce_id", "inner", "ce_source", "shop", "ce_type", "Paid")
	otherName := withHeaders(base64Envelope, "content-type", structured, "ce_id", "outer", "ce_source", "shop", "ce_type", "Paid")
	db.Exec(`INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash)
		VALUES ('test', 'shop', 'inner', 'Paid', 'PROCESSED', now(), sha256($1)), ('test', 'shop', 'outer', 'Paid', 'PROCESSED', now(), sha256($2))`,
		[]byte(paidEnvelope), []byte(base64Envelope))
	c, _ := db.Start(inbox.Config{BatchSize: 10, Workers: 1}, apply)
	for round := range 3 {
		var all sync.WaitGroup
		for i := range 4 {
			all.Go(func() { assert.Equal(t, inbox.Duplicate, handle(t, c, sameName)) })
			all.Go(func() { assert.Equal(t, inbox.Duplicate, handle(t, c, otherName)) })
			all.Go(func() { assert.Equal(t, inbox.Processed, handle(t, c, inboxtest.Message(fmt.Sprint(round, i), ""))) })
		}
		all.Wait()
		db.Exec(`DELETE FROM postern.inbox_event`)
	}
	assert.Len(t, db.Effects(), 12)
	assert.Zero(t, db.Count(`postern.inbox_conflict`))
}
