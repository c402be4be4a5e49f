package testenv

import (
	"crypto/tls"
	"strings"
)

// Kafka is a private Kafka broker.
type Kafka struct {
	*Server
	// Brokers holds its host:port.
	Brokers []string
}

// StartKafka starts a private broker. Settings are lines of server.properties,
// such as "auto.create.topics.enable=false".
func StartKafka(t TB, settings ...string) *Kafka {
	t.Helper()
	// A restarted broker waits until its killed self's session has expired.
	s := startServer(t, "kafka", append([]string{"broker.session.timeout.ms=3000"}, settings...))
	return &Kafka{Server: s, Brokers: []string{s.address}}
}

// Connect is a private Kafka Connect worker that has Debezium's PostgreSQL
// connector. Its connectors and their offsets survive a restart.
type Connect struct {
	*Server
	// URL is the root of its REST API.
	URL string
}

// StartConnect starts a worker in distributed mode on the given brokers.
// Settings are lines of its properties, such as "offset.flush.interval.ms=100".
func StartConnect(t TB, brokers []string, settings ...string) *Connect {
	t.Helper()
	s := startServer(t, "connect", settings, kafkaVariable+"="+strings.Join(brokers, ","))
	return &Connect{Server: s, URL: s.address}
}

// RabbitMQ is a private RabbitMQ server.
type RabbitMQ struct {
	*Server
	// URL is its amqp:// URL.
	URL string
	// TLSURL is its amqps:// URL, and TLS a client configuration that trusts it.
	TLSURL string
	TLS    *tls.Config
}

// StartRabbitMQ starts a private server. Settings are lines of rabbitmq.conf,
// such as "max_message_size = 1024".
func StartRabbitMQ(t TB, settings ...string) *RabbitMQ {
	t.Helper()
	cert := NewCertificate(t)
	s := startServer(t, "rabbitmq", append([]string{
		"listeners.ssl.default = 127.0.0.1:@TLS_PORT@",
		"ssl_options.certfile = " + cert.CertFile,
		"ssl_options.keyfile = " + cert.KeyFile,
	}, settings...))
	return &RabbitMQ{Server: s, URL: s.address, TLSURL: "amqps://guest:guest@" + s.tlsAddr() + "/", TLS: cert.Client}
}

// Ctl runs rabbitmqctl and returns its output. Each call starts an Erlang VM,
// which takes about a second.
func (r *RabbitMQ) Ctl(args ...string) string {
	r.t.Helper()
	return r.do("ctl", args...)
}

// MemoryAlarm raises or clears the alarm that blocks publishers.
func (r *RabbitMQ) MemoryAlarm(raised bool) {
	r.t.Helper()
	watermark := "0.4"
	if raised {
		watermark = "0"
	}
	r.Ctl("set_vm_memory_high_watermark", watermark)
}

// Redis is a private single Redis server. It forgets its keys when it stops,
// unless it has the setting "appendonly yes".
type Redis struct {
	*Server
	// Addr is its host:port, and URL its redis:// URL.
	Addr, URL string
	// TLSURL is its rediss:// URL, and TLS a client configuration that trusts it.
	TLSURL string
	TLS    *tls.Config
}

// StartRedis starts a private server. Settings are lines of redis.conf, such as
// "maxmemory 1mb".
func StartRedis(t TB, settings ...string) *Redis {
	t.Helper()
	cert := NewCertificate(t)
	s := startServer(t, "redis", append([]string{
		"tls-port @TLS_PORT@",
		"tls-auth-clients no",
		"tls-cert-file " + cert.CertFile,
		"tls-key-file " + cert.KeyFile,
	}, settings...))
	return &Redis{Server: s, Addr: Addr(t, s.address), URL: s.address, TLSURL: "rediss://" + s.tlsAddr(), TLS: cert.Client}
}

// RedisGroup is a private Redis Cluster, or a Sentinel with its master and
// replica. Its processes stop and start together.
type RedisGroup struct {
	*Server
	// Addrs holds the host:port of each cluster node, or of the Sentinel.
	Addrs []string
}

// StartRedisCluster starts a private cluster of three masters.
func StartRedisCluster(t TB, settings ...string) *RedisGroup {
	t.Helper()
	s := startServer(t, "redis-cluster", settings)
	return &RedisGroup{Server: s, Addrs: strings.Split(s.address, ",")}
}

// StartRedisSentinel starts a private Sentinel that watches [SentinelMaster]
// and one replica.
func StartRedisSentinel(t TB, settings ...string) *RedisGroup {
	t.Helper()
	s := startServer(t, "redis-sentinel", settings)
	return &RedisGroup{Server: s, Addrs: []string{s.address}}
}

func (s *Server) tlsAddr() string {
	s.t.Helper()
	return "127.0.0.1:" + s.read("tls.port")
}
