package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/internal/kafkawire"
	"github.com/postern/postern/internal/wake"
)

// errWithdrawn is the result of a record that was held back because another
// failed before the flush.
var errWithdrawn = errors.New("withdrawn before it was sent")

// errLagging is the result of a record that Kafka left unanswered while it took others.
var errLagging = fmt.Errorf("no answer in %s: %w", lagLimit, context.DeadlineExceeded)

// producer is a client that serves one call at a time.
//
// When franz-go fails a record it fails all that is buffered for the partition,
// but sends what is buffered afterwards. So a producer lets nothing out until the
// whole round is buffered without a failure.
type producer struct {
	config      clientConfig
	encoder     kafkawire.Encoder
	client      *kgo.Client
	hooks       *hooks
	layouts     *layoutCache
	health      *health
	partitioner *pinnedPartitioner
	// keyed lists the topics to which the call sends a key.
	keyed []string

	// promises[n] stores the result of a round's record n in results[n].
	promises []func(*kgo.Record, error)
	results  []error
	pending  sync.WaitGroup
	failures atomic.Int64
}

// flush sends the records that round indexes, and returns a result for each.
// The results are valid until the next flush. Keyless records go around the avoided
// partitions. After each lagLimit, it asks giveUp whether to fail those that remain.
func (p *producer) flush(ctx context.Context, records []kgo.Record, round []int, avoided troubles, giveUp func(acknowledged bool) bool) []error {
	if err := p.connect(ctx); err != nil {
		return slices.Repeat([]error{err}, len(round))
	}
	p.partitioner.pin(p.keyed, avoided)
	p.prepare(len(round))

	p.hooks.buffering.Lock()
	for n, i := range round {
		p.client.Produce(ctx, &records[i], p.promises[n])
	}
	err := p.awaitBuffered(ctx, len(round))
	p.hooks.buffering.Unlock()

	if err == nil {
		err = p.awaitAnswers(ctx, len(round), giveUp)
	}
	if err != nil {
		p.disconnect() // Fails what is still buffered.
	}
	p.pending.Wait()
	if err != nil {
		for n, result := range p.results {
			if errors.Is(result, kgo.ErrClientClosed) {
				p.results[n] = err
			}
		}
	}
	return p.results
}

func (p *producer) awaitAnswers(ctx context.Context, size int, giveUp func(acknowledged bool) bool) error {
	for {
		limited, cancel := context.WithTimeout(ctx, lagLimit)
		err := p.client.Flush(limited)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if giveUp(p.client.BufferedProduceRecords()+p.failures.Load() < int64(size)) {
			return errLagging
		}
	}
}

// partitionOf returns a record's partition, if its key fixes that.
func (p *producer) partitionOf(r *kgo.Record) (number int32, fixed bool) {
	inner, n := p.config.partitioner.ForTopic(r.Topic), p.layouts.get(r.Topic).partitions
	if r.Key == nil || n == 0 || !inner.RequiresConsistency(r) {
		return 0, false
	}
	return choose(inner, r, n, nil), true
}

func (p *producer) prepare(size int) {
	p.results = slices.Grow(p.results[:0], size)[:size]
	for n := len(p.promises); n < size; n++ {
		p.promises = append(p.promises, func(_ *kgo.Record, err error) {
			if p.results[n] = err; err != nil {
				p.failures.Add(1)
				p.hooks.changed.Send()
			}
			p.pending.Done()
		})
	}
	p.pending.Add(size)
	p.failures.Store(0)
	p.hooks.unplaced.Store(int64(size))
}

// awaitBuffered returns nil once every record is in its partition's buffer,
// which takes a metadata request for a new topic.
func (p *producer) awaitBuffered(ctx context.Context, size int) error {
	if size == 1 {
		return nil // Nothing can pass it.
	}
	for p.hooks.unplaced.Load() > 0 && p.failures.Load() == 0 {
		select {
		case <-p.hooks.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// Promises run in order on another goroutine. When that of a record with a
	// cancelled context has run, every failure so far has been counted.
	counted := make(chan struct{})
	p.client.Produce(cancelled, &kgo.Record{}, func(*kgo.Record, error) { close(counted) })
	<-counted
	if p.failures.Load() > 0 {
		return errWithdrawn
	}
	return nil
}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (p *producer) connect(ctx context.Context) error {
	if err := ctx.Err(); err != nil || p.client != nil {
		return err
	}
	p.hooks = &hooks{changed: wake.New()}
	p.partitioner = &pinnedPartitioner{inner: p.config.partitioner, layouts: p.layouts}
	var err error
	p.client, err = kgo.NewClient(append(p.config.options, kgo.WithHooks(p.hooks), kgo.RecordPartitioner(p.partitioner))...)
	return err
}

// begin readies the producer for a call. It replaces a client whose partition counts
// are no longer the route's.
func (p *producer) begin(ctx context.Context, keyed []string, resumed time.Time) {
	p.keyed = keyed
	p.layouts.refresh(ctx, p, p.keyed, resumed)
	if p.client != nil && !p.partitioner.current(p.keyed) {
		p.disconnect()
	}
}

func (p *producer) disconnect() {
	if p.client != nil {
		p.client.Close()
		p.client = nil
	}
}

// dialError returns why the last attempt to connect failed, if it did.
func (p *producer) dialError() error {
	if p.hooks == nil {
		return nil
	}
	if err := p.hooks.dialed.Load(); err != nil {
		return *err
	}
	return nil
}

// hooks follow a producer's client.
type hooks struct {
	// buffering is held while a round is being buffered.
	buffering sync.Mutex
	// unplaced counts the round's records that have no partition yet.
	unplaced atomic.Int64
	changed  wake.Signal
	dialed   atomic.Pointer[error]
}

func (h *hooks) OnProduceRecordPartitioned(*kgo.Record, int32) {
	if h.unplaced.Add(-1) == 0 {
		h.changed.Send()
	}
}

// OnBrokerRead delays a broker's verdict until the round is buffered. The
// goroutine of the previous flush can outlive it, and send a few records early.
func (h *hooks) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() {
		h.buffering.Lock()
		defer h.buffering.Unlock()
	}
}

func (h *hooks) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if !errors.Is(err, context.Canceled) {
		h.dialed.Store(&err)
	}
}
