package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/ops"
)

func TestShowAndTraceFindEachTopicOfAMessage(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for _, id := range []string{"a1", "b1"} {
		r.Put("q", id)
		for _, topic := range []string{"second", "third"} {
			e := opstest.Event(id)
			e.Headers = map[string]string{}
			wire.MarkCopy(topic, &e.ID, &e.AggregateVersion, e.Headers)
			r.Enqueue([]core.Route{{Name: "q", Topic: topic}}, e)
		}
	}
	details, err := r.Client.Show(t.Context(), ops.Lookup{ID: "a1"})
	require.NoError(t, err)
	var topics []string
	for _, d := range details {
		topics = append(topics, d.Topic)
		assert.Equal(t, "a", d.AggregateID)
	}
	assert.Equal(t, []string{"q", "second", "third"}, topics)
	assert.Contains(t, story(t, ops.TraceQuery{EventID: "a1"}, r.Client), r.Client.Name()+" "+wire.CopyID("a1", "third")+" enqueued: for topic third; key acme:a")
}
