package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/kafkawire"
)

const (
	maxTopicBytes = 249
	// maxAttributeBytes is more than an event's key and attributes can come to.
	maxAttributeBytes = 16 << 10
	// sendReserve covers a record batch's header, and attributes that the relay adds.
	sendReserve = 256
)

// internalTopics take no records from a client.
var internalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

// check refuses a message that no broker would take from this transport.
func (t *Transport) check(m *core.Message) error {
	if err := checkTopic(m.Topic); err != nil {
		return err
	}
	limit := int(t.config.batchBytes(m.Topic)) - sendReserve
	bound := len(m.Payload) + maxAttributeBytes
	for name, value := range m.Headers {
		bound += 5 + len(name) + len(value)
	}
	if bound <= limit {
		return nil
	}
	if size := maxWireSize(&new(kafkawire.Encoder).Encode([]*core.Message{m})[0]); size > limit {
		return fmt.Errorf("kafka: the record is %d bytes with its key and headers; the limit is %d, unless you raise "+
			"kgo.ProducerBatchMaxBytes and the topic's max.message.bytes", size, limit)
	}
	return nil
}

func checkTopic(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	switch {
	case name == "" || name == "." || name == ".." || len(name) > maxTopicBytes || strings.ContainsFunc(name, illegal):
		return fmt.Errorf("kafka: %q cannot name a topic; use up to %d ASCII letters, digits, dots, underscores and hyphens", name, maxTopicBytes)
	case slices.Contains(internalTopics, name):
		return fmt.Errorf("kafka: the topic %q is Kafka's own", name)
	}
	return nil
}
