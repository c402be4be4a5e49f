package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/retention"
	"github.com/postern/postern/internal/text"
)

// maxLocks keeps a consumer to half of a default server's lock table, which has
// 64 entries for each of 100 connections.
const maxLocks = 3200

// Config configures a [Consumer]. Only Name is required.
type Config struct {
	// Name is what messages are deduplicated for. All instances of a consumer
	// share it, and a new name handles every message anew.
	Name string
	// DefaultSource is the source of messages that name none. Set it to the
	// Source that their producer will use once it moves to Postern, and an
	// event that is sent both ways takes effect once.
	DefaultSource string
	// Schema holds Postern's tables. The default is "postern".
	Schema string

	// Workers is the most transactions at a time, each on a connection from
	// your pool. The default is 16. A smaller pool lowers it to its own size.
	Workers int
	// BatchSize lets up to this many messages share a transaction, which is
	// several times faster. The consumer never waits to fill a batch. When one
	// handler fails, the others of its batch are rolled back and run again.
	// The default is 1, or 100 for a [BatchHandler] or an [Effect]. Workers times BatchSize
	// is at most 3,200, or 1,600 with SkipStale or HoldEarly, since each message takes a
	// lock on the server.
	BatchSize int
	// MaxBufferBytes bounds the messages that wait in memory. The default is
	// 64 MiB.
	MaxBufferBytes int

	// Retry says when a parked message is tried again. A message is parked
	// after three tries in quick succession, which count as one attempt.
	Retry core.RetryPolicy
	// Timeout is the deadline of each call of the handler. Passing it is a
	// failure. The default is 1 minute.
	Timeout time.Duration
	// StopTimeout is how long running handlers may take to finish once Run's
	// context has ended. Then theirs ends too. The default is 5 s.
	StopTimeout time.Duration

	// SkipStale keeps an event from the handler if a higher version of its
	// aggregate has been handled. Events without an aggregate version pass.
	SkipStale bool
	// HoldEarly parks an event until its aggregate's previous version has been
	// handled. Versions count from 1, and the consumer must be sent every one.
	HoldEarly bool
	// GapTimeout is how long HoldEarly waits before it reports the missing
	// version. The event goes on waiting. The default is 5 minutes.
	GapTimeout time.Duration

	// Retention.Inbox is how long finished events are remembered: 60 days by default.
	Retention core.Retention

	// Decode makes an event of a message. An error, or an event without an id,
	// parks the message as DEAD. The default is [Decode]; wrap it for messages
	// that keep their id or key somewhere else. With [core.Unavailable] the message
	// is tried again, and may be parked under the event that is returned: return no
	// key unless its id, source and key are final. It must not write to the message's
	// headers or body, which are parked as they are.
	Decode func(Message) (core.Event, error)

	// Logger receives failures and outages. The default is slog.Default().
	Logger *slog.Logger
	// Hooks let telemetry watch the consumer.
	Hooks Hooks
}

func (c Config) withDefaults(takesBatches bool) Config {
	c.Workers = cmp.Or(c.Workers, 16)
	if c.BatchSize == 0 {
		if c.BatchSize = 1; takesBatches {
			c.BatchSize = max(1, min(defaultBatchSize, c.lockLimit()/c.Workers))
		}
	}
	c.MaxBufferBytes = cmp.Or(c.MaxBufferBytes, 64<<20)
	c.Retry.Backoff = slices.Clone(c.Retry.Backoff)
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.StopTimeout = cmp.Or(c.StopTimeout, 5*time.Second)
	if c.HoldEarly {
		c.GapTimeout = cmp.Or(c.GapTimeout, 5*time.Minute)
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Decode == nil {
		c.Decode = Decode
	}
	return c
}

func (c Config) guarded() bool { return c.SkipStale || c.HoldEarly }

// lockLimit is the most messages in transactions at a time.
func (c Config) lockLimit() int {
	if c.guarded() {
		return maxLocks / 2
	}
	return maxLocks
}

func (c Config) validate() error {
	if c.Name == "" {
		return errors.New("Name is empty; name this consumer")
	}
	if err := cmp.Or(text.CheckName("Name", c.Name, maxNameBytes), text.CheckName("DefaultSource", c.DefaultSource, maxNameBytes)); err != nil {
		return err
	}
	for _, f := range [...]struct {
		name     string
		negative bool
	}{
		{"Workers", c.Workers < 0},
		{"BatchSize", c.BatchSize < 0},
		{"MaxBufferBytes", c.MaxBufferBytes < 0},
		{"Timeout", c.Timeout < 0},
		{"StopTimeout", c.StopTimeout < 0},
		{"GapTimeout", c.GapTimeout < 0},
	} {
		if f.negative {
			return fmt.Errorf("%s must not be negative", f.name)
		}
	}
	if c.GapTimeout != 0 && !c.HoldEarly {
		return errors.New("GapTimeout is set, but only HoldEarly waits for a missing version; set both or neither")
	}
	if limit := c.lockLimit(); c.BatchSize > limit/c.Workers {
		return fmt.Errorf("BatchSize (%d) times Workers (%d) is over %d, which could fill the server's lock table", c.BatchSize, c.Workers, limit)
	}
	return cmp.Or(failure.Policy(c.Retry).Validate(), retention.Policy(c.Retention).ValidateForConsumer())
}
