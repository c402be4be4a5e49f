package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/examples/quote-to-order/app"
	"github.com/postern/postern/examples/quote-to-order/gateway"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var services = []string{"quotes", "orders", "notifications"}

var roles = testenv.Roles{"service": func(ctx context.Context, args []string) error {
	var cfg app.Config
	if err := json.Unmarshal([]byte(args[1]), &cfg); err != nil {
		return err
	}
	return app.Run(ctx, args[0], cfg)
}}

// system is the three services, each in a process of its own, and the receiver of
// their webhooks.
type system struct {
	t         testenv.TB
	cfg       app.Config
	engine    camundatest.Engine
	databases map[string]string
	health    map[string]string
	running   map[string]*testenv.Child
	gateway   *gateway.Gateway
	// notified maps each webhook's id to its quote and correlation id.
	notified sync.Map
}

func startSystem(t testenv.TB) *system {
	s := &system{t: t, engine: camundatest.Shared(t), databases: map[string]string{}, health: map[string]string{}, running: map[string]*testenv.Child{}}
	receiver := httptest.NewServer(http.HandlerFunc(s.receive))
	t.Cleanup(receiver.Close)
	s.gateway = &gateway.Gateway{Flaky: true}
	payments := httptest.NewServer(s.gateway)
	t.Cleanup(payments.Close)
	brokers := testenv.KafkaBrokers(t)
	s.cfg = app.Config{
		Tenant: testenv.Name("acme"), Listen: testenv.FreeAddr(t), Kafka: strings.Join(brokers, ","),
		RedisURL: testenv.RedisURL(t), AMQPURL: testenv.AMQPURL(t), CamundaURL: s.engine.URL,
		GatewayURL: payments.URL, PaymentTerm: time.Hour,
		WebhookURL: receiver.URL, WebhookSecret: "whsec_" + base64.StdEncoding.EncodeToString([]byte(testenv.Name("a secret for one run alone"))),
	}
	s.cfg.QuoteTopic = kafkatest.NewTopic(t, brokers, 3).Name
	s.engine.Deploy(s.cfg.Tenant, app.FulfilmentBPMN)
	t.Cleanup(s.deleteTopology)
	for _, name := range services {
		s.databases[name], s.health[name] = testenv.Database(t), testenv.FreeAddr(t)
		s.start(name)
	}
	return s
}

func (s *system) start(service string) {
	cfg := s.cfg
	cfg.DatabaseURL, cfg.Health = s.databases[service], s.health[service]
	encoded, _ := json.Marshal(cfg) // Strings always encode.
	s.running[service] = testenv.StartChild(s.t, "service", service, string(encoded))
}

func (s *system) receive(w http.ResponseWriter, r *http.Request) {
	var order app.Order
	if json.NewDecoder(r.Body).Decode(&order) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	s.notified.Store(r.Header.Get("Webhook-Id"), order.QuoteID+" "+r.Header.Get("Ce-Correlationid"))
}

func (s *system) deleteTopology() {
	conn, err := amqp.Dial(s.cfg.AMQPURL)
	if err != nil {
		return
	}
	defer conn.Close()
	if channel, err := conn.Channel(); err == nil {
		_, _ = channel.QueueDelete(s.cfg.NotificationQueue(), false, false, false)
		_ = channel.ExchangeDelete(s.cfg.OrderExchange(), false, false)
	}
}
