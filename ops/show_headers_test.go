package ops_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func TestShowDecodesHeaders(t *testing.T) {
	t.Parallel()
	const subject = "Müller 50%.pdf"
	r := opstest.New(t)
	r.Fail(core.Permanent(errors.New("no")), "http", "kafka", "structured")
	c, _ := r.Consume(inbox.Config{})
	note := inbox.Header{Name: "x-note", Value: "5%41"}
	r.Handle(c, inbox.Message{ID: "http", Headers: []inbox.Header{note, {Name: "Ce-Subject", Value: "M%C3%BCller%2050%25.pdf"}}})
	r.Handle(c, inbox.Message{ID: "kafka", Headers: []inbox.Header{note, {Name: "ce_subject", Value: subject}, {Name: "Content-Type", Value: "text/plain"}}})
	r.Handle(c, inbox.Message{
		ID: "structured", Headers: []inbox.Header{note}, ContentType: "application/cloudevents+json", Body: []byte(`{"subject":"` + subject + `"}`),
	})
	r.Enqueue(r.Routes("a"), core.Event{ID: "outbox", Type: "T", Headers: map[string]string{note.Name: note.Value, "ce-subject": subject}})

	for id, contentType := range map[string]string{"http": "", "kafka": "text/plain", "structured": "application/cloudevents+json", "outbox": "application/json"} {
		details, err := opstest.Client(t, r.URL, ops.Config{}).Show(t.Context(), ops.Lookup{ID: id, Content: true})
		require.NoError(t, err)
		delete(details[0].Headers, "Content-Type")
		assert.Equal(t, map[string]string{note.Name: note.Value, "ce_subject": subject}, details[0].Headers, id)
		assert.Equal(t, contentType, details[0].ContentType, id)
	}
}
