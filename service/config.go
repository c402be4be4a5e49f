package service

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

// Config lists a service's parts. It needs at least one.
type Config struct {
	// Relays deliver the service's events: as a rule one, or one for each database.
	Relays []*core.Relay
	// Consumers handle those that it receives.
	Consumers Consumers

	// Listen is the HOST:PORT on which Handler answers. Set both or neither.
	Listen  string
	Handler http.Handler
	// ConfigureServer may change that server before it starts. With a TLSConfig it
	// speaks TLS. By default it allows 10 s for a request's headers, and closes a
	// connection after 2 idle minutes.
	ConfigureServer func(*http.Server)
	// StopTimeout is how long a stop waits for requests under way, before it closes
	// their connections. The default is 10 s. Relays and consumers have their own.
	StopTimeout time.Duration

	// Health is the HOST:PORT of GET /readyz and /livez. It may equal Listen. By
	// default they are not served.
	Health string
	// Logger is told of the start, the stop and changes of health. The default is
	// slog.Default().
	Logger *slog.Logger
}

// Consumers gives each consumer its sources. One that is fed by local routes, or
// through [inbox.Consumer.Handle], needs none.
type Consumers map[*inbox.Consumer][]inbox.Source

func (c Config) validate() error {
	switch {
	case len(c.Relays)+len(c.Consumers) == 0 && c.Handler == nil:
		return errors.New("Relays, Consumers and Handler are all empty, so there is nothing to run")
	case c.Handler != nil && c.Listen == "":
		return errors.New("Handler is set, but Listen is empty; give an address such as :8080")
	case c.Handler == nil && (c.Listen != "" || c.ConfigureServer != nil):
		return errors.New("Listen or ConfigureServer is set, but Handler is nil")
	case c.StopTimeout < 0:
		return errors.New("StopTimeout must not be negative")
	}
	return errors.Join(checkAddress("Listen", c.Listen), checkAddress("Health", c.Health))
}

func checkAddress(field, address string) error {
	if _, port, err := net.SplitHostPort(address); address != "" && (err != nil || port == "" || strings.Contains(address, "/")) {
		return fmt.Errorf("%s is %q; it must be HOST:PORT, such as 127.0.0.1:8080, or :8080 for every interface", field, address)
	}
	return nil
}
