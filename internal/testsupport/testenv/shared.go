package testenv

import (
	"crypto/rand"
	"os"
	"strings"
)

const (
	databaseVariable = "POSTERN_TEST_DATABASE_URL"
	kafkaVariable    = "POSTERN_TEST_KAFKA"
)

// SentinelMaster is the name under which the Sentinels know their master.
const SentinelMaster = "postern"

// Name returns prefix with a random suffix, for a topic, queue, key or role on
// a shared server. It adds only lower-case letters, digits and an underscore.
func Name(prefix string) string {
	return prefix + "_" + strings.ToLower(rand.Text()[:12])
}

// PostgresURL returns a superuser's URL for the shared PostgreSQL server. Tests
// that store anything use [Database].
func PostgresURL(t TB) string {
	t.Helper()
	return shared(t, databaseVariable, "postgres")
}

// KafkaBrokers returns the host:port addresses of the shared Kafka cluster.
func KafkaBrokers(t TB) []string {
	t.Helper()
	return strings.Split(shared(t, kafkaVariable, "kafka"), ",")
}

// AMQPURL returns the URL of the shared RabbitMQ server.
func AMQPURL(t TB) string {
	t.Helper()
	return shared(t, "POSTERN_TEST_AMQP_URL", "rabbitmq")
}

// RedisURL returns the URL of the shared single Redis server.
func RedisURL(t TB) string {
	t.Helper()
	return shared(t, "POSTERN_TEST_REDIS_URL", "redis")
}

// RedisClusterAddrs returns the host:port addresses of the shared Redis Cluster.
func RedisClusterAddrs(t TB) []string {
	t.Helper()
	return strings.Split(shared(t, "POSTERN_TEST_REDIS_CLUSTER", "redis-cluster"), ",")
}

// RedisSentinelAddrs returns the host:port addresses of the shared Sentinels,
// which watch [SentinelMaster].
func RedisSentinelAddrs(t TB) []string {
	t.Helper()
	return strings.Split(shared(t, "POSTERN_TEST_REDIS_SENTINEL", "redis-sentinel"), ",")
}

// CamundaURL returns the root of the shared engine's REST API, which ends in
// /engine-rest.
func CamundaURL(t TB) string {
	t.Helper()
	return shared(t, "POSTERN_TEST_CAMUNDA_URL", "camunda")
}

// Tool returns the path of "kcat", "promtool" or "chromium", and installs the
// program if it is missing.
func Tool(t TB, name string) string {
	t.Helper()
	return output(t, services("which", name))
}

func shared(t TB, variable, server string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("%s is not set; use `make test`, or `scripts/services run %s -- COMMAND`", variable, server)
	}
	return value
}
