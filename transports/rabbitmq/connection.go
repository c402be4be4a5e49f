package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/internal/endpoint"
)

const (
	defaultDialTimeout = 15 * time.Second
	// closeTimeout is how long a broker gets to answer a goodbye.
	closeTimeout = time.Second
)

// parameters are those of a URL's query. The client would ignore a misspelt one.
var parameters = []string{
	"exchange", "heartbeat", "connection_timeout", "channel_max",
	"cacertfile", "certfile", "keyfile", "server_name_indication", "auth_mechanism",
}

// broker is what it takes to connect.
type broker struct {
	url      *url.URL // holds the password
	host     string   // names the broker in errors
	timeout  time.Duration
	tls      *tls.Config
	topology Topology
}

func newBroker(rawURL string, tlsConfig *tls.Config, topology Topology) (*broker, error) {
	u, err := endpoint.Parse(rawURL, "amqp", "amqps")
	if err != nil {
		return nil, err
	}
	uri, err := amqp.ParseURI(u.String())
	if err != nil { // Its text may quote the URL.
		return nil, errors.New("URL holds a space, or a port, heartbeat, connection_timeout or channel_max that is not a number in range")
	}
	for name := range u.Query() {
		if !slices.Contains(parameters, name) {
			return nil, fmt.Errorf("URL has an unknown query parameter; the known ones are %s", strings.Join(parameters, ", "))
		}
	}
	switch tlsInURL := cmp.Or(uri.CACertFile, uri.CertFile, uri.KeyFile, uri.ServerName) != ""; {
	case u.Scheme != "amqps" && (tlsConfig != nil || tlsInURL):
		return nil, errors.New("TLS is configured, but URL does not start with amqps://")
	case tlsConfig != nil && tlsInURL:
		return nil, errors.New("TLS is set, so URL's cacertfile, certfile, keyfile and server_name_indication would be ignored; put them in TLS")
	case (uri.CertFile == "") != (uri.KeyFile == ""):
		return nil, errors.New("URL has only one of certfile and keyfile; a client certificate needs both")
	case u.Fragment != "":
		return nil, errors.New(`URL has a part after "#", which would be ignored; options go after "?"`)
	}
	return &broker{
		url:      u,
		host:     net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)),
		timeout:  cmp.Or(time.Duration(max(uri.ConnectionTimeout, 0))*time.Millisecond, defaultDialTimeout),
		tls:      tlsConfig.Clone(),
		topology: topology,
	}, topology.validate()
}

// connection is an AMQP connection with its one channel.
type connection struct {
	socket  *socket
	conn    *amqp.Connection
	channel *amqp.Channel
	closes  chan *amqp.Error
}

// connect dials, declares the topology and calls prepare, all within ctx and the
// dial timeout. The name shows in the broker's list of connections.
func (b *broker) connect(ctx context.Context, name string, prepare func(*connection) error) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", b.host)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", b.host, err)
	}
	c := &connection{socket: newSocket(tcp)}
	// The client takes no context: only closing the socket interrupts it.
	stopAborting := context.AfterFunc(ctx, c.abort)
	if err = b.open(c, name); err == nil {
		err = prepare(c)
	}
	if !stopAborting() {
		err = ctx.Err()
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("connect to %s: %w", b.host, err)
	}
	return c, nil
}

func (b *broker) open(c *connection, name string) error {
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(name)
	conn, err := amqp.DialConfig(b.url.String(), amqp.Config{
		Dial:            func(string, string) (net.Conn, error) { return c.socket, nil },
		TLSClientConfig: b.tls.Clone(), // The client writes to it.
		Properties:      properties,
		// A consumer must take any frame that the broker took from a producer.
		FrameSize: amqp.FrameSizeUnlimited,
	})
	if err != nil {
		return err
	}
	c.conn = conn
	if c.channel, err = conn.Channel(); err != nil {
		return err
	}
	c.closes = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	return b.topology.declare(c.channel)
}

// closeReason says, once, why the closed channel closed.
func (c *connection) closeReason() *amqp.Error { return orClosed(<-c.closes) }

func orClosed(reason *amqp.Error) *amqp.Error { return cmp.Or(reason, amqp.ErrClosed) }

func (c *connection) abort() { _ = c.socket.Close() }

func (c *connection) close() {
	defer c.abort()
	if c.conn != nil {
		defer time.AfterFunc(closeTimeout, c.abort).Stop()
		_ = c.conn.Close()
	}
}
