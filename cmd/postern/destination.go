package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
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
	var transport closingTransport
	switch scheme, _, _ := strings.Cut(strings.ToLower(raw), "://"); scheme {
	case "kafka":
		transport, err = openKafka(raw)
	case "debezium+kafka":
		return d.openDebezium(name, raw[len("debezium+"):])
	case "amqp", "amqps":
		transport, err = rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: raw})
	case "http", "https":
		transport, err = d.openWebhook(raw)
	case "redis", "rediss":
		transport, err = cache.Open(raw)
	case "camunda+http", "camunda+https":
		return d.openCamunda(name, raw[len("camunda+"):])
	default:
		err = errors.New("the URL must start with kafka://, debezium+kafka://, amqp(s)://, http(s)://, redis(s):// or camunda+http(s)://")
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

// parameters reads a query whose names must be among the known ones.
func parameters(query string, known ...string) (url.Values, error) {
	// A base64 secret is pasted with its plus signs.
	values, err := url.ParseQuery(strings.ReplaceAll(query, "+", "%2B"))
	for name, given := range values {
		if !slices.Contains(known, name) || len(given) > 1 {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the URL has a repeated, malformed or unknown option; the options are %s", strings.Join(known, ", "))
	}
	return values, nil
}

func numberParameter(values url.Values, name string) (int, error) {
	n, err := strconv.ParseInt(cmp.Or(values.Get(name), "0"), 10, 32)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("the option %s must be a whole number", name)
	}
	return int(n), nil
}

func boolParameter(values url.Values, name string) (bool, error) {
	if !values.Has(name) {
		return false, nil
	}
	on, err := strconv.ParseBool(cmp.Or(values.Get(name), "true"))
	if err != nil {
		return false, fmt.Errorf("the option %s must be true or false", name)
	}
	return on, nil
}

// httpOptions splits off the options after "#". Those are ours, whereas the
// query is the server's.
func httpOptions(raw string, known ...string) (address string, options url.Values, concurrency int, err error) {
	u, err := endpoint.Parse(raw, "http", "https")
	if err != nil {
		return "", nil, 0, err
	}
	address, fragment, _ := strings.Cut(raw, "#")
	if options, err = parameters(fragment, append(known, "token", "concurrency")...); err != nil {
		return "", nil, 0, err
	}
	if u.User != nil && options.Get("token") != "" {
		return "", nil, 0, errors.New("the URL has both a user and the option token; choose one")
	}
	concurrency, err = numberParameter(options, "concurrency")
	return address, options, concurrency, err
}

func (d *destinations) openWebhook(raw string) (closingTransport, error) {
	address, options, concurrency, err := httpOptions(raw, "secret")
	if err != nil {
		return nil, err
	}
	cfg := webhook.TransportConfig{URL: address, Concurrency: concurrency, Secret: cmp.Or(options.Get("secret"), d.app.getenv("POSTERN_WEBHOOK_SECRET"))}
	if token := text.Trim(options.Get("token")); token != "" {
		cfg.Header = http.Header{"Authorization": {"Bearer " + token}}
	}
	return webhook.NewTransport(cfg)
}

func (d *destinations) openCamunda(name, raw string) (core.Route, error) {
	address, options, concurrency, err := httpOptions(raw)
	if err != nil {
		return core.Route{}, err
	}
	cfg := camunda.Config{URL: address}
	if token := text.Trim(options.Get("token")); token != "" {
		cfg.Client = &http.Client{Transport: bearer(token)}
	}
	engine, err := camunda.New(cfg)
	if err != nil {
		return core.Route{}, err
	}
	worker, err := workflow.NewWorker(d.databaseURL, workflow.WorkerConfig{
		Engine: engine, Schema: d.app.schema, Concurrency: concurrency, Logger: d.logger,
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
