package watermill

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/wire"
)

// What the bridge knows of watermill-kafka and Sarama is repeated here, so that it
// links neither. Tests hold it to both.

const (
	kafkaPackage = "github.com/ThreeDotsLabs/watermill-kafka"
	// waitForAll and offsetNewest are values of Kafka's protocol.
	waitForAll, offsetNewest = -1, -1
	// recordOverhead and headerOverhead are what Sarama counts for lengths and offsets.
	recordOverhead = 5*binary.MaxVarintLen32 + binary.MaxVarintLen64 + 1
	headerOverhead = 2 * binary.MaxVarintLen32
	// maxMetadataBytes is more than an event's key, attributes and headers come to in a record.
	maxMetadataBytes = 512 << 10
)

// sizeCheck returns the [core.Traits.Check] of a watermill-kafka publisher. It is nil
// for any other, and where a decorator or a marshaler may shrink the payload.
func sizeCheck(publisher message.Publisher, attributes []string) func(*core.Message) error {
	client := indirect(reflect.ValueOf(publisher))
	setting := field(client, "config", "OverwriteSaramaConfig", "Producer", "MaxMessageBytes")
	if !from(kafkaPackage, client) || !from(kafkaPackage, field(client, "config", "Marshaler")) || !setting.CanInt() {
		return nil
	}
	limit := int(setting.Int())
	return func(m *core.Message) error {
		if len(m.Payload) < limit-maxMetadataBytes {
			return nil
		}
		size := recordOverhead + len(cmp.Or(m.Key, m.ID)) + len(m.Payload) + headerOverhead + len(wire.WatermillUUID) + len(m.ID)
		for name, value := range toMessage(m, attributes).Metadata {
			size += headerOverhead + len(name) + len(value)
		}
		if size > limit {
			return fmt.Errorf("watermill: the record is %d bytes with its key and metadata; the publisher's Producer.MaxMessageBytes is %d", size, limit)
		}
		return nil
	}
}

// recordKeys are the keys under which watermill-kafka's subscriber puts a record's
// place and key in the message's context, and nowhere else.
type recordKeys struct{ partition, offset, key any }

// knownRecordKeys is set by the first message from that subscriber.
var knownRecordKeys atomic.Pointer[recordKeys]

// readRecord fills in what the context says of the Kafka record that m came in.
func readRecord(ctx context.Context, m *inbox.Message) {
	keys := knownRecordKeys.Load()
	if keys == nil {
		// The keys are numbers of a private type, which only such a context can reveal.
		keyType := findKeyType(reflect.ValueOf(ctx), maxContextDepth)
		if keyType == nil {
			return
		}
		key := func(n int) any { return reflect.ValueOf(n).Convert(keyType).Interface() }
		keys = &recordKeys{partition: key(1), offset: key(2), key: key(4)}
		knownRecordKeys.Store(keys)
	}
	key, _ := ctx.Value(keys.key).([]byte)
	m.Key = string(key)
	m.Receipt.Partition, _ = ctx.Value(keys.partition).(int32)
	m.Receipt.Offset, m.Receipt.HasOffset = ctx.Value(keys.offset).(int64)
	if m.Receipt.HasOffset && m.Body == nil {
		m.ContentType = core.Tombstone
	}
}

// maxContextDepth ends the search where a context refers to itself.
const maxContextDepth = 256

// findKeyType looks through a context and its parents for a key of watermill-kafka.
// It reads only parents, keys and values, which never change.
func findKeyType(ctx reflect.Value, depth int) reflect.Type {
	if ctx = indirect(ctx); depth == 0 || ctx.Kind() != reflect.Struct {
		return nil
	}
	for i := range ctx.NumField() {
		switch f := ctx.Field(i); {
		case f.Type() == reflect.TypeFor[any]():
			if key := f.Elem(); key.CanInt() && from(kafkaPackage+"/v3/", key) {
				return key.Type()
			}
		case f.Type() == reflect.TypeFor[context.Context](), f.Kind() == reflect.Struct && ctx.Type().Field(i).Anonymous:
			if found := findKeyType(f, depth-1); found != nil {
				return found
			}
		}
	}
	return nil
}
