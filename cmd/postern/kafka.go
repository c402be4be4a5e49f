package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/transports/kafka"
)

func openKafka(raw string) (closingTransport, error) {
	cfg, err := kafkaConfig(raw)
	if err != nil {
		return nil, err
	}
	return kafka.NewTransport(cfg)
}

func kafkaConfig(raw string) (cfg kafka.TransportConfig, err error) {
	u, err := endpoint.Parse(raw, "kafka")
	if err != nil {
		return cfg, err
	}
	if strings.Trim(u.Path, "/") != "" || u.Fragment != "" {
		return cfg, errors.New("a kafka:// URL has no path: each event names its own topic")
	}
	query, err := parameters(u.RawQuery, "tls", "cacertfile", "certfile", "keyfile", "sasl", "partitioner", "create-topics", "max-batch-bytes")
	if err != nil {
		return cfg, err
	}
	cfg.Brokers = strings.Split(u.Host, ",")
	switch strings.ToLower(query.Get("partitioner")) {
	case "", "java":
	case "sarama":
		cfg.SaramaPartitioning = true
	default:
		return cfg, errors.New("the option partitioner must be java or sarama")
	}
	create, createErr := boolParameter(query, "create-topics")
	batchBytes, bytesErr := numberParameter(query, "max-batch-bytes")
	secure, tlsErr := kafkaTLS(query)
	mechanism, saslErr := kafkaSASL(u.User, query.Get("sasl"))
	if err := cmp.Or(createErr, bytesErr, tlsErr, saslErr); err != nil {
		return cfg, err
	}
	if create {
		cfg.Options = append(cfg.Options, kgo.AllowAutoTopicCreation())
	}
	if batchBytes > 0 {
		cfg.Options = append(cfg.Options, kgo.ProducerBatchMaxBytes(int32(batchBytes)))
	}
	if secure != nil {
		cfg.Options = append(cfg.Options, kgo.DialTLSConfig(secure))
	}
	if mechanism != nil {
		cfg.Options = append(cfg.Options, kgo.SASL(mechanism))
	}
	return cfg, nil
}

// kafkaTLS returns nil for a plain connection. Naming a file turns TLS on.
func kafkaTLS(query url.Values) (*tls.Config, error) {
	authority, cert, key := query.Get("cacertfile"), query.Get("certfile"), query.Get("keyfile")
	if on, err := boolParameter(query, "tls"); err != nil || !on && authority+cert+key == "" {
		return nil, err
	} else if !on && query.Has("tls") {
		return nil, errors.New("the option tls is false, but cacertfile, certfile and keyfile are for TLS")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if authority != "" {
		pem, err := os.ReadFile(authority) //nolint:gosec // The operator names the file.
		if err != nil {
			return nil, fmt.Errorf("cacertfile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New("cacertfile holds no PEM certificate")
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return nil, fmt.Errorf("certfile and keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func kafkaSASL(user *url.Userinfo, name string) (sasl.Mechanism, error) {
	if user == nil && name == "" {
		return nil, nil
	}
	password, _ := user.Password()
	if password == "" {
		return nil, errors.New("SASL needs user:password@ before the host")
	}
	switch auth := (scram.Auth{User: user.Username(), Pass: password}); strings.ToLower(name) {
	case "plain":
		return plain.Auth{User: auth.User, Pass: auth.Pass}.AsMechanism(), nil
	case "scram-sha-256":
		return auth.AsSha256Mechanism(), nil
	case "scram-sha-512":
		return auth.AsSha512Mechanism(), nil
	}
	return nil, errors.New("with a password, the option sasl must be plain, scram-sha-256 or scram-sha-512")
}
