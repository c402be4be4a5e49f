package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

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
	// skip a record are refused, and so are those that would have no effect.
	Options []kgo.Opt
	// Logger receives what goes wrong between the source and the brokers. The
	// default is slog.Default().
	Logger *slog.Logger
}

// groupConfig is a checked [SourceConfig].
type groupConfig struct {
	group  string
	topics []string
	// patterns is kgo.ConsumeRegex.
	patterns bool
	options  []kgo.Opt
	// start and adjust are kgo.ConsumeStartOffset and kgo.AdjustFetchOffsetsFn.
	start  kgo.Offset
	adjust func(context.Context, offsets) (offsets, error)
	// onCommit is kgo.AutoCommitCallback.
	onCommit commitCallback
}

type commitCallback = func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error)

func (c groupConfig) startsAtEnd() bool {
	return c.start.EpochOffset().Offset == kgo.NewOffset().AtEnd().EpochOffset().Offset
}

// needsCommit reports whether a partition without a commit is not to be read.
func (c groupConfig) needsCommit() bool {
	return c.start.EpochOffset().Offset == kgo.NewOffset().AtCommitted().EpochOffset().Offset
}

func (c SourceConfig) resolve() (groupConfig, error) {
	resolved := groupConfig{group: c.Group}
	options, err := connection(c.Brokers)
	if err != nil {
		return resolved, err
	}
	if c.Group == "" {
		return resolved, errors.New("Group is empty; name the consumer group")
	}
	if err := text.CheckEnds("Group", c.Group); err != nil {
		return resolved, err
	}
	if len(c.Topics) == 0 {
		return resolved, errors.New("Topics is empty; give at least one")
	}
	topics := make([]string, len(c.Topics))
	for i, topic := range c.Topics {
		if topics[i] = text.Trim(topic); topics[i] == "" {
			return resolved, fmt.Errorf("Topics[%d] is empty", i)
		}
	}
	options = slices.Concat(options, []kgo.Opt{
		kgo.ConsumerGroup(c.Group),
		// A group takes a balancer that all its members have. The last three are Sarama's.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.StickyBalancer()),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(time.Second),
		kgo.BlockRebalanceOnPoll(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(16 << 20),
		// New topics and partitions are found by a refresh.
		kgo.MetadataMaxAge(10 * time.Second),
		kgo.AutoCommitCallback(func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error) {}),
	}, c.Options)
	err = inspect(options, func(s settings) error {
		resolved.topics, resolved.patterns = topics, setting[bool](s, "ConsumeRegex")
		resolved.start = setting[kgo.Offset](s, "ConsumeStartOffset")
		resolved.adjust = setting[func(context.Context, offsets) (offsets, error)](s, "AdjustFetchOffsetsFn")
		resolved.onCommit = setting[commitCallback](s, "AutoCommitCallback")
		return c.check(s)
	})
	// The member moves a partition that has no commit, or whose offset is gone.
	uncommitted := kgo.NewOffset().AtStart()
	if resolved.needsCommit() {
		uncommitted = resolved.start
	}
	resolved.options = slices.Concat(options, []kgo.Opt{
		kgo.ConsumeTopics(topics...), kgo.ConsumeStartOffset(uncommitted), kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.KeepControlRecords(),
		kgo.KeepRetryableFetchErrors(),
	})
	return resolved, err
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
	case setting[context.Context](s, "WithContext") != nil:
		return refused("WithContext", "the source runs under the context that you give to Consumer.Run")
	}
	for i, o := range c.Options {
		switch _, produces := o.(kgo.ProducerOpt); {
		case produces:
			return refused(fmt.Sprintf("the producer's option at index %d", i), "a source sends nothing; it belongs in TransportConfig.Options")
		case replacedBy(o, kgo.OnPartitionsRevoked(nil)):
			return refused("OnPartitionsRevoked", "the source sets its own; watch assignments with OnPartitionsAssigned")
		case replacedBy(o, kgo.OnPartitionsLost(nil)):
			return refused("OnPartitionsLost", "the source sets its own; watch assignments with OnPartitionsAssigned")
		}
	}
	return nil
}

// replacedBy reports whether o sets the group's callback that unset clears. A
// client's callbacks cannot be read back, but without a group none is valid.
func replacedBy(o, unset kgo.Opt) bool {
	return kgo.ValidateOpts(o) != nil && kgo.ValidateOpts(o, unset) == nil
}
