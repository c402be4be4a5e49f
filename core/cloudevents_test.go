package core_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"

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
