package kafka

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestWaitingMessageLetsGoOfItsFetch(t *testing.T) {
	t.Parallel()
	fetch := make([]byte, 1<<20)
	copy(fetch, "keyheaderbody")
	kept := weak.Make(&fetch[0])
	m := received(&kgo.Record{Key: fetch[:3], Headers: []kgo.RecordHeader{{Key: "name", Value: fetch[3:9]}}, Value: fetch[9:13]})
	runtime.GC()
	assert.True(t, kept.Value() == nil, "the message keeps the whole fetch in memory")
	assert.Equal(t, "key header body", m.Key+" "+m.Headers[0].Value+" "+string(m.Body))

	assert.Nil(t, received(&kgo.Record{}).Body)
	assert.NotNil(t, received(&kgo.Record{Value: []byte{}}).Body)
}
