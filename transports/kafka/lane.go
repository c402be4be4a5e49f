package kafka

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/kafkawire"
)

// errWithdrawn is the result of a record that was held back because another
// failed before the flush.
var errWithdrawn = errors.New("withdrawn before it was sent")

// lane is a client that serves one call at a time.
//
// When franz-go fails a record it fails all that is buffered for the partition,
// but sends what is buffered afterwards. So a lane lets nothing out until the
// whole round is buffered without a failure.
type lane struct {
	config  clientConfig
	encoder kafkawire.Encoder
	client  *kgo.Client
	watch   *watch
	layouts *layouts
	pins    *pins
	// keyed lists the topics to which the call sends a key.
	keyed []string

	// promises[n] stores the result of a round's record n in results[n].
	promises []func(*kgo.Record, error)
	results  []error
	pending  sync.WaitGroup
	failures atomic.Int64
}

// flush sends the records that round indexes, and returns a result for each.
// The results are valid until the next flush.
func (l *lane) flush(ctx context.Context, records []kgo.Record, round []int) []error {
	if err := l.connect(ctx); err != nil {
		return slices.Repeat([]error{err}, len(round))
	}
	l.pins.pin(l.keyed)
	l.prepare(len(round))

	l.watch.buffering.Lock()
	for n, i := range round {
		l.client.Produce(ctx, &records[i], l.promises[n])
	}
	err := l.awaitBuffered(ctx, len(round))
	l.watch.buffering.Unlock()

	if err == nil {
		err = l.client.Flush(ctx)
	}
	if err != nil {
		l.disconnect() // Fails what is still buffered.
	}
	l.pending.Wait()
	if err != nil {
		for n, result := range l.results {
			if errors.Is(result, kgo.ErrClientClosed) {
				l.results[n] = err
			}
		}
	}
	return l.results
}

func (l *lane) prepare(size int) {
	l.results = slices.Grow(l.results[:0], size)[:size]
	for n := len(l.promises); n < size; n++ {
		l.promises = append(l.promises, func(_ *kgo.Record, err error) {
			if l.results[n] = err; err != nil {
				l.failures.Add(1)
				l.watch.signal()
			}
			l.pending.Done()
		})
	}
	l.pending.Add(size)
	l.failures.Store(0)
	l.watch.unplaced.Store(int64(size))
}

// awaitBuffered returns nil once every record is in its partition's buffer,
// which takes a metadata request for a new topic.
func (l *lane) awaitBuffered(ctx context.Context, size int) error {
	if size == 1 {
		return nil // Nothing can pass it.
	}
	for l.watch.unplaced.Load() > 0 && l.failures.Load() == 0 {
		select {
		case <-l.watch.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// Promises run in order on another goroutine. When that of a record with a
	// cancelled context has run, every failure so far has been counted.
	counted := make(chan struct{})
	l.client.Produce(cancelled, &kgo.Record{}, func(*kgo.Record, error) { close(counted) })
	<-counted
	if l.failures.Load() > 0 {
		return errWithdrawn
	}
	return nil
}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (l *lane) connect(ctx context.Context) error {
	if err := ctx.Err(); err != nil || l.client != nil {
		return err
	}
	l.watch = &watch{changed: make(chan struct{}, 1)}
	l.pins = &pins{inner: l.config.partitioner, layouts: l.layouts}
	var err error
	l.client, err = kgo.NewClient(append(l.config.options, kgo.WithHooks(l.watch), kgo.RecordPartitioner(l.pins))...)
	return err
}

// begin readies the lane for a call. It replaces a client whose partition counts
// are no longer the route's.
func (l *lane) begin(ctx context.Context, batch []*core.Message, rested time.Time) {
	l.keyed = keyedTopics(batch)
	l.layouts.refresh(ctx, l, l.keyed, rested)
	if l.client != nil && !l.pins.current(l.keyed) {
		l.disconnect()
	}
}

func (l *lane) disconnect() {
	if l.client != nil {
		l.client.Close()
		l.client = nil
	}
}

// dialError returns why the last attempt to connect failed, if it did.
func (l *lane) dialError() error {
	if l.watch == nil {
		return nil
	}
	if err := l.watch.dialed.Load(); err != nil {
		return *err
	}
	return nil
}

// watch is the set of hooks on a lane's client.
type watch struct {
	// buffering is held while a round is being buffered.
	buffering sync.Mutex
	// unplaced counts the round's records that have no partition yet.
	unplaced atomic.Int64
	changed  chan struct{}
	dialed   atomic.Pointer[error]
}

func (w *watch) signal() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *watch) OnProduceRecordPartitioned(*kgo.Record, int32) {
	if w.unplaced.Add(-1) == 0 {
		w.signal()
	}
}

// OnBrokerRead delays a broker's verdict until the round is buffered. The
// goroutine of the previous flush can outlive it, and send a few records early.
func (w *watch) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() {
		w.buffering.Lock()
		defer w.buffering.Unlock()
	}
}

func (w *watch) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if !errors.Is(err, context.Canceled) {
		w.dialed.Store(&err)
	}
}
