package main

import (
	"context"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace/noop"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/lifecycle"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/telemetry"
)

// runMonitored runs a relay, and serves its metrics and health checks on address.
func (a *app) runMonitored(ctx context.Context, address, url string, config core.RelayConfig) error {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return usagef("--listen takes HOST:PORT, such as 127.0.0.1:9464, or :9464 for every interface")
	}
	client, err := a.client(url, "")
	if err != nil {
		return err
	}
	defer client.Close()
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		config.Logger.Warn("postern: cannot collect some metrics", "reason", redact.Text(err))
	}))
	tel, metrics, err := newMetrics(client)
	if err != nil {
		return err
	}
	config.Hooks = tel.RelayHooks()
	relay, err := core.NewRelay(url, config)
	if err != nil {
		return usageError{err}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /readyz", lifecycle.Probe(relay.Ready))
	mux.Handle("GET /livez", lifecycle.Probe(relay.Live))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	config.Logger.Info("postern: relay starting", "routes", len(config.Routes), "listen", listener.Addr().String())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return relay.Run(ctx) })
	group.Go(func() error { return serve(ctx, listener, mux, config.Logger) })
	return group.Wait()
}

// newMetrics returns telemetry that observes a database, and the handler of its scrapes.
func newMetrics(client *ops.Client) (*telemetry.Telemetry, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, nil, err
	}
	tel, err := telemetry.New(telemetry.Config{
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
		TracerProvider: noop.NewTracerProvider(),
	})
	if err == nil {
		_, err = tel.Observe(client)
	}
	// Each scrape queries the database, so they may not pile up.
	return tel, promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}), err
}
