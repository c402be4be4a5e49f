package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/postern/postern/core"
	"github.com/postern/postern/ops/telemetry"
)

const telemetryOff = "postern-no-telemetry"

// The standard drain with and without the relay's hooks, on OpenTelemetry's SDK
// with its Prometheus exporter, as in `postern relay --listen`. The null transport
// is the worst case for their share. No event carries a sampled trace.
func init() {
	for name, transport := range map[string]func(*run) core.Transport{
		"telemetry/drain-null":  func(*run) core.Transport { return discard },
		"telemetry/drain-kfake": func(r *run) core.Transport { return fakeKafka(r).producer() },
	} {
		register(scenario{name: name, targets: []target{{atLeast: 0.9, against: telemetryOff}}, systems: systems{
			telemetryOff: func(r *run) { r.drainPostern(standard, transport(r)) },
			postern: func(r *run) {
				t, _ := telemetryToPrometheus(r)
				r.drainPostern(standard, transport(r), func(cfg *core.RelayConfig) { cfg.Hooks = t.RelayHooks() })
			},
		}})
	}
}

// telemetryToPrometheus returns a Telemetry and the handler of its scrapes.
func telemetryToPrometheus(r *run) (*telemetry.Telemetry, http.Handler) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	r.must(err)
	t, err := telemetry.New(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	r.must(err)
	return t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
