package pg

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// option is one of libpq's connection options that pgx does not know, and would
// send to the server as a setting.
type option struct {
	name, variable string
	// apply is nil where ignoring the option is safe.
	apply func(c *pgconn.Config, value string) error
}

var options = []option{
	{"hostaddr", "PGHOSTADDR", useAddresses},
	{"fallback_application_name", "", func(c *pgconn.Config, name string) error {
		c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], name)
		return nil
	}},
	{"ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", tlsVersion(func(c *tls.Config) *uint16 { return &c.MinVersion })},
	{"ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", tlsVersion(func(c *tls.Config) *uint16 { return &c.MaxVersion })},
	{"requiressl", "PGREQUIRESSL", func(c *pgconn.Config, value string) error {
		if value != "0" && slices.ContainsFunc(targets(c), func(t *pgconn.FallbackConfig) bool { return t.TLSConfig == nil && !isSocket(t.Host) }) {
			return errors.New("is obsolete, and ignoring it would allow plain text; use sslmode=require")
		}
		return nil
	}},
	{"gssencmode", "PGGSSENCMODE", only("is not supported, and ignoring it would allow plain text; use sslmode", "disable", "prefer")},
	{"sslcrl", "PGSSLCRL", only(revocationUnsupported)},
	{"sslcrldir", "PGSSLCRLDIR", only(revocationUnsupported)},
	{"requirepeer", "PGREQUIREPEER", only("is not supported, and ignoring it would trust any server on the socket")},
	{"replication", "", only("asks for a replication connection, which cannot run Postern's statements", "0", "false", "off", "no")},

	// Every call has a deadline, and only the primary is of use.
	{name: "tcp_user_timeout"}, {name: "load_balance_hosts"},
	// Without these a login fails, or gives less away.
	{name: "gsslib"}, {name: "gssdelegation"}, {name: "sslcompression"}, {name: "sslkeylogfile"},
	{name: "scram_client_key"}, {name: "scram_server_key"},
	{name: "oauth_issuer"}, {name: "oauth_client_id"}, {name: "oauth_client_secret"}, {name: "oauth_scope"},
	{name: "authtype"}, {name: "tty"},
}

const revocationUnsupported = "is not supported, and ignoring it would accept a revoked certificate"

// readEnvironment adds the options that only a variable sets.
func readEnvironment(c *pgconn.Config) {
	for _, o := range options {
		if _, set := c.RuntimeParams[o.name]; !set && o.variable != "" && os.Getenv(o.variable) != "" {
			c.RuntimeParams[o.name] = os.Getenv(o.variable)
		}
	}
}

// applyOptions takes libpq's options out of the server's settings, and applies them.
func applyOptions(c *pgconn.Config) error {
	for _, o := range options {
		value := take(c, o.name)
		if value == "" || o.apply == nil {
			continue
		}
		if err := o.apply(c, value); err != nil {
			if o.variable != "" && os.Getenv(o.variable) == value {
				return fmt.Errorf("the connection option %s, from %s, %w", o.name, o.variable, err)
			}
			return fmt.Errorf("the connection option %s %w", o.name, err)
		}
	}
	return applyKeepalives(c)
}

func take(c *pgconn.Config, name string) string {
	defer delete(c.RuntimeParams, name)
	return c.RuntimeParams[name]
}

// only refuses every value but the harmless ones.
func only(refusal string, harmless ...string) func(*pgconn.Config, string) error {
	return func(_ *pgconn.Config, value string) error {
		if slices.Contains(harmless, strings.ToLower(value)) {
			return nil
		}
		return errors.New(refusal)
	}
}

// targets returns each way that c tries to connect, in order.
func targets(c *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

// servers is targets without the second try of each, with or without TLS.
func servers(c *pgconn.Config) []*pgconn.FallbackConfig {
	return slices.CompactFunc(targets(c), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

func tlsVersion(field func(*tls.Config) *uint16) func(*pgconn.Config, string) error {
	return func(c *pgconn.Config, value string) error {
		version, known := map[string]uint16{
			"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
		}[strings.ToLower(value)]
		if !known {
			return errors.New("must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3")
		}
		for _, t := range targets(c) {
			if t.TLSConfig != nil {
				*field(t.TLSConfig) = version
			}
		}
		return nil
	}
}

// useAddresses dials the given addresses. The hosts' names still serve to check
// certificates.
func useAddresses(c *pgconn.Config, list string) error {
	hosts, addresses := servers(c), strings.Split(list, ",")
	if len(hosts) != 1 && len(hosts) != len(addresses) {
		return fmt.Errorf("has %d addresses for %d hosts", len(addresses), len(hosts))
	}
	known := map[string][]string{}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		host := hosts[i%len(hosts)].Host
		if _, err := netip.ParseAddr(address); err != nil || isSocket(host) {
			return errors.New("must list IP addresses, for hosts that are not socket directories")
		}
		known[host] = append(known[host], address)
	}
	lookup := c.LookupFunc
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if addresses, ok := known[host]; ok {
			return addresses, nil
		}
		return lookup(ctx, host)
	}
	return nil
}

func applyKeepalives(c *pgconn.Config) error {
	values, given := [...]int{1, 0, 0, 0}, false
	for i, name := range [...]string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"} {
		if value := take(c, name); value != "" {
			n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32)
			if err != nil {
				return fmt.Errorf("the connection option %s must be a whole number", name)
			}
			values[i], given = int(n), true
		}
	}
	if !given {
		return nil
	}
	dial, keepalive := c.DialFunc, net.KeepAliveConfig{
		Enable: values[0] != 0, Idle: time.Duration(values[1]) * time.Second, Interval: time.Duration(values[2]) * time.Second, Count: values[3],
	}
	c.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if tcp, ok := conn.(*net.TCPConn); ok && err == nil {
			if err := tcp.SetKeepAliveConfig(keepalive); err != nil {
				return nil, errors.Join(fmt.Errorf("set the keepalives options: %w", err), conn.Close())
			}
		}
		return conn, err
	}
	return nil
}
