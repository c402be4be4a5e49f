package kafka

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

const (
	pollRecords = 1000
	retryPause  = 250 * time.Millisecond
	// leaveTimeout bounds the last commit of a partition, and leaving the
	// group. Failing at either costs only duplicates.
	leaveTimeout = 3 * time.Second
)

type partition struct {
	topic  string
	number int32
}

// member is one member of a consumer group.
type member struct {
	ctx    context.Context
	end    context.CancelCauseFunc
	config groupConfig
	began  func(topic string) time.Time
	// custody is nil unless a consumer runs the source.
	custody *inbox.Custody

	// connected is closed once client and admin are set, which callbacks can precede.
	connected chan struct{}
	client    *kgo.Client
	admin     *kadm.Client
	abort     context.CancelFunc
	// cluster is the cluster's id. It is set before the first assignment.
	cluster atomic.Pointer[string]
	topics  topicIDs

	logger *slog.Logger
	// warnings has a *rate.Sometimes for each kind, so that none floods the log or hides another.
	warnings sync.Map

	mu       sync.Mutex
	assigned map[partition]*assignment
	// released has how far each assignment that has ended came.
	released map[partition]inbox.Bookmark
}

func join(ctx context.Context, config groupConfig, began func(topic string) time.Time, logger *slog.Logger) (*member, error) {
	ctx, end := context.WithCancelCause(ctx)
	m := &member{
		ctx: ctx, end: end, config: config, began: began, custody: inbox.CustodyOf(ctx), connected: make(chan struct{}),
		logger: logger, topics: topicIDs{ids: map[string]kadm.TopicID{}, disowned: map[string]bool{}},
		assigned: map[partition]*assignment{}, released: map[partition]inbox.Bookmark{},
	}
	// The client outlives ctx, to make the last commit.
	clientCtx, abort := context.WithCancel(kgo.PreCommitFnContext(context.WithoutCancel(ctx), m.stamp))
	client, err := kgo.NewClient(slices.Concat(
		config.options,
		[]kgo.Opt{
			kgo.WithContext(clientCtx), kgo.WithHooks(m), kgo.AdjustFetchOffsetsFn(m.onOffsets),
			kgo.OnPartitionsRevoked(m.onRevoked), kgo.OnPartitionsLost(m.onLost), kgo.AutoCommitCallback(m.onCommit),
		},
	)...)
	if err != nil {
		abort()
		end(nil)
		return nil, err
	}
	m.client, m.admin, m.abort = client, kadm.NewClient(client), abort
	close(m.connected)
	return m, nil
}

func (m *member) leave() {
	defer m.abort()
	defer time.AfterFunc(leaveTimeout, m.abort).Stop()
	m.client.CloseAllowingRebalance() // Calls onRevoked.
}

// poll ties records to the assignment that they were fetched under. Rebalances
// wait for that alone, never for a handler or the database.
func (m *member) poll(ctx context.Context) []fetched {
	fetches := m.client.PollRecords(ctx, pollRecords)
	defer m.client.AllowRebalance()
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []fetched
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		r := fetched{assignment: m.assigned[partition{p.Topic, p.Partition}], records: p.Records}
		if errors.Is(p.Err, kerr.UnknownTopicID) || errors.Is(p.Err, kerr.InconsistentTopicID) {
			m.topics.disown(p.Topic)
		}
		if isLoss(p.Err) {
			r.loss = p.Err
		} else {
			m.warn("fetch", p.Err, "topic", p.Topic)
		}
		// A partition without an assignment is on its way to another member.
		if r.assignment != nil {
			all = append(all, r)
		}
	})
	return all
}

// assign begins an assignment. The caller holds m.mu.
func (m *member) assign(id partition, topicID string, offset int64) {
	m.unassign(id)
	a := newAssignment(m.ctx, func(next kgo.EpochOffset) {
		m.client.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{id.topic: {id.number: next}})
	})
	a.partition, a.topicID = id, topicID
	a.seek(offset)
	m.assigned[id] = a
}

func (m *member) unassign(id partition) {
	if a := m.assigned[id]; a != nil {
		a.end()
		m.released[id] = a.bookmark()
		delete(m.assigned, id)
	}
}

func (m *member) onRevoked(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	m.onLost(ctx, client, partitions)
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	m.warn("commit", client.CommitMarkedOffsets(ctx))
}

func (m *member) onLost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, numbers := range partitions {
		for _, number := range numbers {
			m.unassign(partition{topic, number})
		}
	}
}

func (m *member) onCommit(client *kgo.Client, request *kmsg.OffsetCommitRequest, reply *kmsg.OffsetCommitResponse, err error) {
	m.config.onCommit(client, request, reply, err)
	if err = commitError(reply, err); !errors.Is(err, kerr.RebalanceInProgress) {
		m.warn("commit", err)
	}
}

// OnBrokerConnect reports an outage, which franz-go rides out in silence.
func (m *member) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	m.warn("connect", err)
}

// retry repeats try until it succeeds or ctx ends.
func (m *member) retry(ctx context.Context, action string, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		m.warn(action, err)
		if !wake.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

func (m *member) warn(action string, err error, details ...any) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	type kind struct {
		action string
		answer *kerr.Error
	}
	limit, _ := m.warnings.LoadOrStore(kind{action, brokerAnswer(err)}, &rate.Sometimes{Interval: 10 * time.Second})
	limit.(*rate.Sometimes).Do(func() {
		m.logger.With(details...).Warn("kafka: the source will try again", "action", action, "reason", redact.Text(err))
	})
}
