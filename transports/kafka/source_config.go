package kafka

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/internal/text"
)

// SourceConfig configures a [Source].
type SourceConfig struct {
	// Brokers lists the host:port of one or more of the cluster's brokers.
	Brokers []string
	// Group is the consumer group, whose members share out the partitions. A new
	// group starts at the oldest record.
	Group string
	// Topics are the topics to read.
	Topics []string
	// Options are passed to franz-go: kgo.DialTLSConfig, kgo.SASL,
	// kgo.SessionTimeout, kgo.ConsumeStartOffset and so on. Options that could
	// skip a record are refused. The source sets kgo.OnPartitionsRevoked and
	// kgo.OnPartitionsLost itself, in place of yours.
	Options []kgo.Opt
	// Logger receives what goes wrong between the source and the brokers. The
	// default is slog.Default().
	Logger *slog.Logger
}

// resolve checks the configuration, and returns the options of its clients.
func (c SourceConfig) resolve() ([]kgo.Opt, error) {
	options, err := connection(c.Brokers)
	if err != nil {
		return nil, err
	}
	if c.Group == "" {
		return nil, errors.New("Group is empty; name the consumer group")
	}
	if err := text.CheckEnds("Group", c.Group); err != nil {
		return nil, err
	}
	if len(c.Topics) == 0 {
		return nil, errors.New("Topics is empty; give at least one")
	}
	topics := make([]string, len(c.Topics))
	for i, topic := range c.Topics {
		if topics[i] = text.Trim(topic); topics[i] == "" {
			return nil, fmt.Errorf("Topics[%d] is empty", i)
		}
	}
	options = slices.Concat(options, []kgo.Opt{
		kgo.ConsumerGroup(c.Group),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(time.Second),
		kgo.BlockRebalanceOnPoll(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(16 << 20),
		// This is the default, unless a start offset is given, which would replace it.
		kgo.ConsumeResetOffset(kgo.RewindOffset(time.Minute)),
		// New topics and partitions are found by a refresh.
		kgo.MetadataMaxAge(10 * time.Second),
		kgo.KeepRetryableFetchErrors(),
	}, c.Options)
	err = inspect(options, c.check)
	return append(options, kgo.ConsumeTopics(topics...)), err
}

func (c SourceConfig) check(s settings) error {
	const readCommitted = 1
	switch {
	case s.consumes(c.Group):
		return refused("an option that chooses what to consume", "Group and Topics do that")
	case setting[int8](s, "FetchIsolationLevel") != readCommitted:
		return refused("ReadUncommitted", "records of aborted transactions would take effect")
	case setting[bool](s, "KeepControlRecords"):
		return refused("KeepControlRecords", "transaction markers are not events")
	case setting[string](s, "TransactionalID") != "":
		return refused("TransactionalID", "no offset would be committed")
	case setting[kgo.Offset](s, "ConsumeResetOffset") == kgo.NewOffset().AtEnd():
		return refused("ConsumeResetOffset at the end", "it skips records; ConsumeStartOffset says where a new group starts")
	}
	return nil
}
