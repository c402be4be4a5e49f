package kafka

import (
	"errors"
	"hash/fnv"
	"math"
	"slices"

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
	// that could lose or reorder records are refused. Lingering and buffer
	// limits have no effect, since the relay makes the batches.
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
	// Giving up soon lets the relay see an outage, and its cause.
	options = slices.Concat(options, []kgo.Opt{kgo.RecordRetries(5), kgo.RecordPartitioner(defaultPartitioner)}, c.Options)

	var resolved clientConfig
	err = inspect(options, func(s settings) error {
		resolved.batchBytes = setting[func(string) int32](s, "ProducerBatchMaxBytesFn")
		resolved.partitioner = setting[kgo.Partitioner](s, "RecordPartitioner")
		return c.check(s)
	})
	if c.SaramaPartitioning {
		resolved.partitioner = partitioner(kgo.SaramaCompatHasher(fnv1a))
	}
	resolved.options = slices.Clip(append(options,
		kgo.ManualFlushing(),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.MaxBufferedBytes(0),
		kgo.AllowIdempotentProduceCancellation(),
	))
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
