package main

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/transports/debezium"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

// destinations makes routes of URLs, and closes what it opened.
type destinations struct {
	app         *app
	databaseURL string
	logger      *slog.Logger
	closers     []func()
}

type closingTransport interface {
	core.Transport
	io.Closer
}

func (d *destinations) open(name, template string) (core.Route, error) {
	raw, err := d.app.expand(template)
	if err != nil {
		return core.Route{}, err
	}
	scheme, _, _ := strings.Cut(strings.ToLower(raw), "://")
	if strings.HasPrefix(scheme, "local:") {
		scheme = "local"
	}
	var extra []string
	switch scheme {
	case "http", "https":
		extra = []string{"secret", "token", "permanent"}
	case "camunda+http", "camunda+https":
		extra = []string{"token"}
	}
	address, options, err := cutOptions(raw, extra...)
	if err != nil {
		return core.Route{}, err
	}
	route, err := d.route(name, scheme, address, options)
	route.Limit, route.LaneLimit = options.limit, options.laneLimit
	return route, err
}

func (d *destinations) route(name, scheme, raw string, options routeOptions) (_ core.Route, err error) {
	var transport closingTransport
	switch scheme {
	case "local":
		return core.Route{Name: name, Transport: inbox.Local(strings.TrimPrefix(raw[len("local:"):], "//"))}, nil
	case "kafka":
		transport, err = openKafka(raw)
	case "debezium+kafka":
		return d.openDebezium(name, raw[len("debezium+"):])
	case "amqp", "amqps":
		transport, err = rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: raw, Concurrency: options.limit.Concurrency})
	case "http", "https":
		transport, err = d.openWebhook(raw, options)
	case "redis", "rediss":
		transport, err = cache.Open(raw)
	case "camunda+http", "camunda+https":
		return d.openCamunda(name, raw[len("camunda+"):], options)
	default:
		err = errors.New("the URL must start with local:, kafka://, debezium+kafka://, amqp(s)://, http(s)://, redis(s):// or camunda+http(s)://")
	}
	if err != nil {
		return core.Route{}, err
	}
	d.closeLater(transport)
	return core.Route{Name: name, Transport: transport}, nil
}

func (d *destinations) closeLater(transport io.Closer) {
	d.closers = append(d.closers, func() { _ = transport.Close() }) // The relay has stopped; nothing is being sent.
}

func (d *destinations) close() {
	for _, closer := range d.closers {
		closer()
	}
}

// bearerToken returns the option token, if any, for a URL that has no user.
func bearerToken(address string, options routeOptions) (string, error) {
	u, err := endpoint.Parse(address, "http", "https")
	if err == nil && u.User != nil && options.token != "" {
		err = errors.New("the URL has both a user and the option token; choose one")
	}
	return text.Trim(options.token), err
}

func (d *destinations) openWebhook(address string, options routeOptions) (closingTransport, error) {
	token, err := bearerToken(address, options)
	if err != nil {
		return nil, err
	}
	cfg := webhook.TransportConfig{
		URL: address, Secret: cmp.Or(options.secret, d.app.getenv("POSTERN_WEBHOOK_SECRET")),
		Concurrency: options.limit.Concurrency, Permanent: options.permanent,
	}
	if token != "" {
		cfg.Header = http.Header{"Authorization": {"Bearer " + token}}
	}
	return webhook.NewTransport(cfg)
}

func (d *destinations) openCamunda(name, address string, options routeOptions) (core.Route, error) {
	token, err := bearerToken(address, options)
	if err != nil {
		return core.Route{}, err
	}
	cfg := camunda.Config{URL: address}
	if token != "" {
		cfg.Client = &http.Client{Transport: bearer(token)}
	}
	engine, err := camunda.New(cfg)
	if err != nil {
		return core.Route{}, err
	}
	worker, err := workflow.NewWorker(d.databaseURL, workflow.WorkerConfig{
		Engine: engine, Schema: d.app.schema, Concurrency: options.limit.Concurrency, Logger: d.logger,
	})
	if err != nil {
		return core.Route{}, err
	}
	d.closers = append(d.closers, worker.Close)
	return worker.Route(name), nil
}

// openDebezium takes the kafka:// URL of the cluster that the connector writes to.
func (d *destinations) openDebezium(name, raw string) (core.Route, error) {
	producer, err := kafkaConfig(raw)
	if err != nil {
		return core.Route{}, err
	}
	transport, err := debezium.NewTransport(d.databaseURL, debezium.TransportConfig{Kafka: producer, Schema: d.app.schema})
	if err != nil {
		return core.Route{}, err
	}
	d.closeLater(transport)
	return transport.Route(core.Route{Name: name}), nil
}

// bearer adds itself to each request as a token.
type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}
