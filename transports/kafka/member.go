package kafka

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"
)

const (
	pollRecords = 1000
	// partingTimeout bounds the last commit of a partition, and leaving the
	// group. Failing at either costs only duplicates.
	partingTimeout = 3 * time.Second
)

type partition struct {
	topic  string
	number int32
}

// member is one member of a consumer group.
type member struct {
	client *kgo.Client
	abort  context.CancelFunc
	logger *slog.Logger
	// warnings keeps an outage from flooding the log.
	warnings rate.Sometimes

	mu       sync.Mutex
	assigned map[partition]*assignment
}

func join(ctx context.Context, options []kgo.Opt, logger *slog.Logger) (*member, error) {
	m := &member{logger: logger, warnings: rate.Sometimes{Interval: 10 * time.Second}, assigned: map[partition]*assignment{}}
	// The client outlives ctx, to make the last commit.
	clientCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	client, err := kgo.NewClient(slices.Concat(
		[]kgo.Opt{kgo.AutoCommitCallback(m.onCommit)},
		options,
		[]kgo.Opt{kgo.WithContext(clientCtx), kgo.WithHooks(m), kgo.OnPartitionsRevoked(m.onRevoked), kgo.OnPartitionsLost(m.onLost)},
	)...)
	if err != nil {
		abort()
		return nil, err
	}
	m.client, m.abort = client, abort
	return m, nil
}

func (m *member) leave() {
	defer m.abort()
	defer time.AfterFunc(partingTimeout, m.abort).Stop()
	m.client.CloseAllowingRebalance() // Calls onRevoked.
}

// poll ties records to the assignment that they were fetched under. Rebalances
// wait for that alone, never for a handler or the database.
func (m *member) poll(ctx context.Context) []run {
	fetches := m.client.PollRecords(ctx, pollRecords)
	defer m.client.AllowRebalance()
	m.mu.Lock()
	defer m.mu.Unlock()
	var runs []run
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if _, lost := errors.AsType[*kgo.ErrDataLoss](p.Err); lost {
			m.logger.ErrorContext(ctx, "kafka: the broker has lost records", "topic", p.Topic, "reason", p.Err)
		} else if p.Err != nil {
			m.warn("fetch", p.Err, "topic", p.Topic)
		}
		if len(p.Records) == 0 {
			return
		}
		id := partition{p.Topic, p.Partition}
		if m.assigned[id] == nil {
			m.assigned[id] = newAssignment(ctx, func(next kgo.EpochOffset) {
				m.client.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{id.topic: {id.number: next}})
			})
		}
		runs = append(runs, run{m.assigned[id], p.Records})
	})
	return runs
}

func (m *member) onRevoked(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	m.onLost(ctx, client, partitions)
	ctx, cancel := context.WithTimeout(ctx, partingTimeout)
	defer cancel()
	m.warn("commit", client.CommitMarkedOffsets(ctx))
}

func (m *member) onLost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, numbers := range partitions {
		for _, number := range numbers {
			if a := m.assigned[partition{topic, number}]; a != nil {
				a.end()
				delete(m.assigned, partition{topic, number})
			}
		}
	}
}

func (m *member) onCommit(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, _ *kmsg.OffsetCommitResponse, err error) {
	m.warn("commit", err)
}

// OnBrokerConnect reports an outage, which franz-go rides out in silence.
func (m *member) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	m.warn("connect", err)
}

func (m *member) warn(action string, err error, details ...any) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	m.warnings.Do(func() {
		m.logger.With(details...).Warn("kafka: the source will try again", "action", action, "reason", err)
	})
}
