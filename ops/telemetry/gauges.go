package telemetry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/ops"
)

const (
	// observeTimeout is half of Prometheus's default for a scrape, so that a
	// silent database still leaves the other metrics to be reported.
	observeTimeout = 5 * time.Second
	// maxTopics bounds the series of routes that choose a topic per event.
	maxTopics = 50
	// maxLanes bounds the series that name a lane, over all routes and consumers.
	maxLanes = 50
)

type gauge = metric.Float64ObservableGauge

type gauges struct {
	all []metric.Observable

	up, routeState, routeEvents, routePending, routeParked, gaps gauge
	topicEvents, topicPending, tenantEvents                      gauge
	consumerState, consumerEvents, consumerParked, consumerLost  gauge
	routeStalled, consumerStalled, routeLanes, consumerLanes     gauge
	instances, instanceStalled, laneTrouble                      gauge
	findings, checkAge                                           gauge
}

func newGauges(in *instruments) gauges {
	g := gauges{
		up:              in.gauge("postern.database.up", "", "1 if the database's status could be read."),
		routeState:      in.gauge("postern.route.state", "", "1 for each state that a route is in."),
		routeEvents:     in.gauge("postern.route.events", "", "Undelivered events."),
		routePending:    in.gauge("postern.route.oldest_pending", "s", "How long the oldest event that is pending, or in a backlog, has been due."),
		routeParked:     in.gauge("postern.route.oldest_parked", "s", "Age of the oldest failed, dead or held event."),
		gaps:            in.gauge("postern.route.gaps", "", "Unsettled ranges below the high-water mark."),
		topicEvents:     in.gauge("postern.topic.events", "", "Undelivered events of the topics that have the most."),
		topicPending:    in.gauge("postern.topic.oldest_pending", "s", "How long a topic's oldest pending event has been due."),
		tenantEvents:    in.gauge("postern.tenant.events", "", "Undelivered events of the tenants that have the most."),
		consumerState:   in.gauge("postern.consumer.state", "", "1 for each state that a consumer is in."),
		consumerEvents:  in.gauge("postern.consumer.events", "", "Parked messages."),
		consumerParked:  in.gauge("postern.consumer.oldest_parked", "s", "Age of the oldest failed, dead or held message."),
		consumerLost:    in.gauge("postern.consumer.lost_messages", "", "Messages that a broker dropped, until the loss is dismissed."),
		routeStalled:    in.gauge("postern.route.stalled", "s", "How long the oldest event of a stalled route has waited."),
		consumerStalled: in.gauge("postern.consumer.stalled", "s", "How long the oldest message of a stalled consumer has waited."),
		routeLanes:      in.gauge("postern.route.lanes", "", "Lanes that are in trouble or paused."),
		consumerLanes:   in.gauge("postern.consumer.lanes", "", "Lanes that are in trouble or paused."),
		instances:       in.gauge("postern.consumer.instances", "", "Instances, by state."),
		instanceStalled: in.gauge("postern.instance.stalled", "s", "How long the oldest message of a stalled consumer instance has waited."),
		laneTrouble:     in.gauge("postern.lane.trouble", "s", "How long each of the worst lanes has been in its state."),
		findings:        in.gauge("postern.reconcile.findings", "", "Findings of a check's last run."),
		checkAge:        in.gauge("postern.reconcile.age", "s", "Time since a check last ran."),
	}
	g.all = in.observable
	return g
}

// Observe reports the gauges of a database, reading them at each collection,
// until stop is called. They cover every route and consumer, wherever it runs, so
// one process per database is enough.
//
// If the database cannot be read, postern.database.up is 0, its other gauges are
// absent, and the error goes to OpenTelemetry's error handler.
func (t *Telemetry) Observe(client *ops.Client) (stop func() error, err error) {
	if client == nil {
		return nil, errors.New("postern: telemetry: the client is nil")
	}
	registration, err := t.meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		o := observation{&t.gauges, observer, []attribute.KeyValue{label("database", client.Name())}}
		err := o.read(ctx, client)
		if o.set(o.up, oneIf(err == nil)); err != nil {
			// Returned, it would make a periodic reader drop the whole collection.
			otel.Handle(redact.Error(err))
		}
		return nil
	}, t.gauges.all...)
	if err != nil {
		return nil, fmt.Errorf("postern: telemetry: %w", err)
	}
	return registration.Unregister, nil
}

// observation sets gauges under some labels.
type observation struct {
	*gauges
	observer metric.Observer
	labels   []attribute.KeyValue
}

func (o observation) with(key, value string) observation {
	o.labels = append([]attribute.KeyValue{label(key, value)}, o.labels...)
	return o
}

func (o observation) set(g gauge, value float64) {
	o.observer.ObserveFloat64(g, value, metric.WithAttributes(o.labels...))
}

func (o observation) read(ctx context.Context, client *ops.Client) error {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	status, err := client.Status(ctx)
	if err != nil {
		return err
	}
	runs, err := client.Findings(ctx)
	if err != nil {
		return err
	}
	for _, r := range status.Routes {
		o := o.with("route", r.Name)
		o.states(o.routeState, r.States())
		o.stall(o.routeStalled, r.Stalled)
		o.laneCounts(o.routeLanes, r.Lanes)
		o.counts(o.routeEvents, r.Counts, true)
		o.set(o.routePending, r.OldestPending.Seconds())
		o.set(o.routeParked, r.OldestParked.Seconds())
		o.set(o.gaps, float64(r.Gaps))
	}
	for _, b := range status.Topics[:min(len(status.Topics), maxTopics)] {
		o := o.with("route", b.Route).with("topic", b.Topic)
		o.counts(o.topicEvents, b.Counts, true)
		o.set(o.topicPending, b.OldestPending.Seconds())
	}
	for _, b := range status.Tenants {
		o.with("tenant", b.Tenant).set(o.tenantEvents, float64(b.Undelivered()))
	}
	o.with("tenant", "").set(o.tenantEvents, float64(status.OtherTenants.Undelivered()))
	for _, c := range status.Consumers {
		o := o.with("consumer", c.Name)
		o.states(o.consumerState, c.States())
		o.stall(o.consumerStalled, c.Stalled)
		o.laneCounts(o.consumerLanes, c.Lanes)
		o.instancesOf(c.Name, status.Instances)
		o.counts(o.consumerEvents, c.Counts, false)
		o.set(o.consumerParked, c.OldestParked.Seconds())
		o.set(o.consumerLost, float64(c.Lost))
	}
	o.worstLanes(status)
	for _, run := range runs {
		o := o.with("check", run.Name)
		o.set(o.findings, float64(len(run.Findings)))
		o.set(o.checkAge, since(run.CheckedAt, status.At))
	}
	return nil
}

func (o observation) counts(g gauge, c ops.Counts, withPending bool) {
	if withPending {
		o.with("status", strings.ToLower(ops.StatusPending)).set(g, float64(c.Pending))
	}
	for status, n := range map[string]int64{ops.StatusFailed: c.Failed, ops.StatusDead: c.Dead, ops.StatusHeld: c.Held, ops.StatusScheduled: c.Scheduled} {
		o.with("status", strings.ToLower(status)).set(g, float64(n))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
