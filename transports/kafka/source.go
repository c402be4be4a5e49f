package kafka

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/inbox"
)

// Source is an [inbox.Source] that reads topics as a member of a consumer group.
type Source struct {
	config groupConfig
	logger *slog.Logger
}

// NewSource checks the configuration. It does not connect.
func NewSource(cfg SourceConfig) (*Source, error) {
	config, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("kafka: SourceConfig: %w", err)
	}
	return &Source{config: config, logger: cmp.Or(cfg.Logger, slog.Default()).With("group", cfg.Group)}, nil
}

// Consume implements [inbox.Source]. It joins the group, and when ctx ends it
// commits what is finished and leaves. Each call is a member of its own.
func (s *Source) Consume(ctx context.Context, deliver inbox.Deliver) error {
	began, err := firstRuns(ctx, s.config)
	if err != nil {
		return nil //nolint:nilerr // ctx has ended.
	}
	for ctx.Err() == nil {
		m, err := join(ctx, s.config, began, s.logger)
		if err != nil {
			return fmt.Errorf("kafka: %w", err)
		}
		m.run(deliver)
		if ctx.Err() == nil {
			s.logger.WarnContext(ctx, "kafka: the source joins its group again", "reason", context.Cause(m.ctx))
		}
	}
	return nil
}

// run delivers records until the member ends.
func (m *member) run(deliver inbox.Deliver) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { m.keepBookmarks(m.ctx) })
	background.Go(m.watchTopics)
	defer m.leave()
	defer m.end(nil)
	for m.ctx.Err() == nil {
		for _, f := range m.poll(m.ctx) {
			f.deliver(deliver)
			if f.loss != nil {
				m.passLoss(f.assignment, f.loss)
			}
		}
	}
}

// fetched is consecutive records of one partition.
type fetched struct {
	assignment *assignment
	records    []*kgo.Record
	// loss is the fetch's error, if it says that records are gone.
	loss error
}

// deliver stops early only if the assignment has ended, and the partition's
// next owner starts from the last commit.
func (f fetched) deliver(deliver inbox.Deliver) {
	a := f.assignment
	for _, record := range f.records {
		switch {
		case a.ctx.Err() != nil:
			return
		case record.Attrs.IsControl():
			// Committing past a transaction's marker keeps its expiry from looking like a loss.
			a.track(record)()
		case deliver(a.ctx, received(record), a.track(record)) != nil:
			return
		}
	}
}

// received copies the record's bytes. They are part of a whole fetch, which one
// waiting message would keep in memory, beyond the consumer's limit.
func received(r *kgo.Record) inbox.Message {
	// The key and the header values share one allocation.
	size := len(r.Key)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	var text strings.Builder
	text.Grow(size)
	intern := func(b []byte) string {
		text.Write(b)
		return text.String()[text.Len()-len(b):]
	}
	headers := make([]inbox.Header, len(r.Headers))
	for i, h := range r.Headers {
		headers[i] = inbox.Header{Name: h.Key, Value: intern(h.Value)}
	}
	return inbox.Message{
		Key: intern(r.Key), Headers: headers, Body: bytes.Clone(r.Value),
		Receipt: inbox.Receipt{System: "kafka", Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, HasOffset: true},
	}
}
