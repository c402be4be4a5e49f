package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/retention"
	"github.com/postern/postern/internal/text"
)

// RelayConfig configures a [Relay]. Only Routes is required.
type RelayConfig struct {
	// Routes are the routes that this relay serves. Each needs a Transport.
	// Instances may serve different routes.
	Routes []Route
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Name labels this instance in logs and in locked_by, with a random suffix.
	// The default is the host's name.
	Name string
	// Logger defaults to [slog.Default]. Payloads and headers are never logged.
	Logger *slog.Logger
	// MaxBufferBytes bounds the messages held in memory, over all routes. Large
	// ones take turns, and one that would never fit goes alone. Beyond it a route
	// holds one page of positions. The default is 64 MiB, and the least 1 MiB.
	MaxBufferBytes int
	// StopTimeout is how long a stop waits for publishes in flight before it
	// cancels them. Cancelled ones are sent again by the next holder, with no
	// attempt counted. The default is 2 s.
	StopTimeout time.Duration
	// Retention says how long settled events and workflow commands are kept.
	Retention Retention
	// Hooks let telemetry watch the relay.
	Hooks RelayHooks
}

// RelayHooks are optional, are called concurrently, and must be quick.
type RelayHooks struct {
	// Publish wraps a route's calls to its transport. It is called once per route.
	Publish func(route string, next TransportFunc) TransportFunc
	// Lease is told when this instance gains or loses a route.
	Lease func(route string, change LeaseChange)
}

// LeaseChange is what happened to a route's lease.
type LeaseChange string

// The changes to a lease.
const (
	// LeaseAcquired means that the route was free.
	LeaseAcquired = LeaseChange(relay.LeaseAcquired)
	// LeaseTakenOver means that another instance's lease had expired.
	LeaseTakenOver = LeaseChange(relay.LeaseTakenOver)
	// LeaseReleased means a clean handover.
	LeaseReleased = LeaseChange(relay.LeaseReleased)
	// LeaseLost means that this instance could not record its progress.
	LeaseLost = LeaseChange(relay.LeaseLost)
)

func (c RelayConfig) validate() error {
	if err := cmp.Or(validateRoutes(c.Routes), text.Check("Name", c.Name, maxNameBytes), retention.Policy(c.Retention).ValidateForRelay()); err != nil {
		return err
	}
	if i := slices.IndexFunc(c.Routes, func(r Route) bool { return isMissing(r.Transport) }); i >= 0 {
		return fmt.Errorf("Routes[%d]: route %q has no Transport", i, c.Routes[i].Name)
	}
	for i, r := range c.Routes {
		// A transport whose constructor returns no error reports it here.
		if settings, ok := r.Transport.(interface{ CheckSettings() error }); ok {
			if err := settings.CheckSettings(); err != nil {
				return fmt.Errorf("Routes[%d]: Transport: %w", i, err)
			}
		}
		if declared, ok := r.Transport.(interface{ Traits() Traits }); ok {
			if most := max(declared.Traits().Concurrency, declared.Traits().TotalConcurrency); most > 0 && r.Limit.Concurrency > most {
				return fmt.Errorf("Routes[%d]: Limit.Concurrency is %d, and the transport takes %d calls at once; raise it in the transport's settings", i, r.Limit.Concurrency, most)
			}
		}
	}
	if c.MaxBufferBytes != 0 && c.MaxBufferBytes < 1<<20 {
		return fmt.Errorf("MaxBufferBytes is %d; it must be at least %d", c.MaxBufferBytes, 1<<20)
	}
	if c.StopTimeout < 0 {
		return errors.New("StopTimeout must not be negative")
	}
	return nil
}

func (c RelayConfig) withDefaults() RelayConfig {
	host, _ := os.Hostname() // Only a label.
	c.Name = cmp.Or(c.Name, host, "relay")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.MaxBufferBytes = cmp.Or(c.MaxBufferBytes, 64<<20)
	c.StopTimeout = cmp.Or(c.StopTimeout, 2*time.Second)
	c.Routes = slices.Clone(c.Routes)
	for i := range c.Routes {
		c.Routes[i].Timeout = cmp.Or(c.Routes[i].Timeout, 30*time.Second)
	}
	return c
}
