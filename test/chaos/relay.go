package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
)

// publishTimeout is shorter than the longest fault, so that calls do time out.
const publishTimeout = 5 * time.Second

func runRelay(ctx context.Context, c *child) error {
	var transports [4]core.Transport
	var errs [4]error
	transports[0], errs[0] = kafka.NewTransport(kafka.TransportConfig{Brokers: []string{c.Kafka}, Options: []kgo.Opt{c.kafkaLink()}})
	transports[1], errs[1] = rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: c.AMQP})
	transports[2], errs[2] = webhook.NewTransport(webhook.TransportConfig{URL: c.Webhook, Secret: webhookSecret})
	transports[3], errs[3] = cache.Open("redis://" + c.Redis)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	config := core.RelayConfig{
		Name: c.Name, Logger: c.log, Retention: core.Retention{Outbox: keepOutbox},
		Hooks: core.RelayHooks{Publish: func(_ string, next core.TransportFunc) core.TransportFunc { return c.meddle(next) }},
	}
	if c.Pooled {
		config.MaxBufferBytes = 1 << 20 // One relay runs short of memory in every outage.
	}
	for i, r := range []route{kafkaRoute, rabbitRoute, webhookRoute, redisRoute} {
		config.Routes = append(config.Routes, core.Route{Name: routeNames[r], Transport: transports[i], Retry: quickRetry, Timeout: publishTimeout})
	}
	relay, err := core.NewRelay(c.Database, config)
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// meddle puts traps around a transport, and fails poison. As an ordered
// transport must, it then fails the rest of the key too.
func (c *child) meddle(next core.TransportFunc) core.TransportFunc {
	return func(ctx context.Context, batch []*core.Message) []error {
		outcomes, failed := make([]error, len(batch)), map[string]bool{}
		var send []*core.Message
		var places []int
		for i, m := range batch {
			if outcomes[i] = relayPoison(m.Type); failed[m.Key] {
				outcomes[i] = core.Retryable(errPoison)
			}
			if outcomes[i] == nil {
				send, places = append(send, m), append(places, i)
			} else if m.Key != "" {
				failed[m.Key] = true
			}
		}
		if len(send) > 0 {
			c.reach(beforePublish)
			for i, outcome := range next(ctx, send) {
				outcomes[places[i]] = outcome
			}
			c.reach(afterPublish)
		}
		return outcomes
	}
}
