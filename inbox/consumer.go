package inbox

import (
	"context"
	"errors"

	"github.com/postern/postern/core"
)

// Handler applies an event in tx.
type Handler[Tx any] func(ctx context.Context, tx Tx, e core.Event) error

// ErrSkip says that an event is of no interest.
var ErrSkip = core.ErrSkip

// ErrNotRunning means that Run is not running.
var ErrNotRunning = errors.New("the consumer is not running")

// Consumer handles messages.
type Consumer struct{ cfg Config }

// New returns a Consumer.
func New[Tx any](db Database[Tx], cfg Config, handler Handler[Tx]) (*Consumer, error) {
	cfg = cfg.withDefaults()
	return &Consumer{cfg}, cfg.validate()
}

// Name returns the consumer's name.
func (c *Consumer) Name() string { return c.cfg.Name }

// Run is not yet implemented.
func (c *Consumer) Run(ctx context.Context, sources ...Source) error { return errors.ErrUnsupported }

// Handle is not yet implemented.
func (c *Consumer) Handle(ctx context.Context, m Message) (Outcome, error) { return "", ErrNotRunning }

// Ready is not yet implemented.
func (c *Consumer) Ready() error { return ErrNotRunning }
