package kafka

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TransportConfig configures a [Transport].
type TransportConfig struct {
	// Brokers lists the host:port of one or more of the cluster's brokers.
	Brokers []string
	// SaramaPartitioning sends each key to the partition that Sarama, and so
	// watermill-kafka, chooses. Set it when you take over a topic from them, or
	// keys change partition and lose their order. The default hashes keys as
	// the Java client and Debezium do.
	SaramaPartitioning bool
	// Options are passed to franz-go: kgo.DialTLSConfig, kgo.SASL,
	// kgo.ProducerBatchMaxBytes, kgo.AllowAutoTopicCreation and so on. Options
	// that could lose or reorder records are refused, and so are lingering
	// and buffer limits, since the relay makes the batches.
	Options []kgo.Opt
}

// clientConfig is a checked [TransportConfig].
type clientConfig struct {
	options []kgo.Opt
	// batchBytes is the size limit of a topic's record batches.
	batchBytes  func(topic string) int32
	partitioner kgo.Partitioner
}

func (c TransportConfig) resolve() (clientConfig, error) {
	options, err := connection(c.Brokers)
	if err != nil {
		return clientConfig{}, err
	}
	options = slices.Concat(options, []kgo.Opt{
		kgo.RecordRetries(5), // Giving up soon lets the relay see an outage, and its cause.
		kgo.RecordPartitioner(defaultPartitioner), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(math.MaxInt32),
	}, c.Options)

	var resolved clientConfig
	err = inspect(options, func(s settings) error {
		resolved.batchBytes = setting[func(string) int32](s, "ProducerBatchMaxBytesFn")
		resolved.partitioner = setting[kgo.Partitioner](s, "RecordPartitioner")
		return c.check(s)
	})
	if c.SaramaPartitioning {
		resolved.partitioner = partitioner(kgo.SaramaCompatHasher(fnv1a))
	}
	resolved.options = slices.Clip(append(options, kgo.ManualFlushing(), kgo.AllowIdempotentProduceCancellation()))
	return resolved, err
}

func (c TransportConfig) check(s settings) error {
	chosen := setting[kgo.Partitioner](s, "RecordPartitioner")
	switch {
	case setting[kgo.Acks](s, "RequiredAcks") != kgo.AllISRAcks():
		return refused("RequiredAcks other than AllISRAcks", "an event that counts as published could be lost")
	case setting[bool](s, "DisableIdempotentWrite"):
		return refused("DisableIdempotentWrite", "a retry could reorder a key's events")
	case setting[string](s, "TransactionalID") != "":
		return refused("TransactionalID", "no transaction would be committed")
	case setting[bool](s, "DefaultProduceTopicAlways"):
		return refused("DefaultProduceTopicAlways", "an event's topic is fixed at enqueue")
	case s.consumes(""):
		return refused("an option that consumes", "nothing would read the records")
	case chosen == nil || !chosen.ForTopic("").RequiresConsistency(&kgo.Record{Key: []byte("key")}):
		return refused("a RecordPartitioner that ignores keys", "a key's events would lose their order")
	case c.SaramaPartitioning && chosen != defaultPartitioner:
		return errors.New("SaramaPartitioning and a RecordPartitioner are both set; choose one")
	case setting[time.Duration](s, "ProducerLinger") != 0:
		return refused("ProducerLinger", "the relay makes the batches, and sends each at once")
	case setting[int64](s, "MaxBufferedRecords") != math.MaxInt32 || setting[int64](s, "MaxBufferedBytes") != 0:
		return refused("MaxBufferedRecords or MaxBufferedBytes", "RelayConfig.MaxBufferBytes bounds the messages in memory")
	}
	for i, o := range c.Options {
		switch o.(type) {
		case kgo.ConsumerOpt, kgo.GroupOpt:
			return refused(fmt.Sprintf("the consumer's option at index %d", i), "a transport reads nothing; it belongs in SourceConfig.Options")
		}
	}
	return nil
}

var defaultPartitioner = partitioner(nil)

// partitioner hashes keys, with murmur2 if hasher is nil, and spreads the records
// that have none.
func partitioner(hasher kgo.PartitionerHasher) kgo.Partitioner {
	return kgo.UniformBytesPartitioner(64<<10, true, true, hasher)
}

func fnv1a(key []byte) uint32 {
	h := fnv.New32a()
	h.Write(key)
	return h.Sum32()
}
