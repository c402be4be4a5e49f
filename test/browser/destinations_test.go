package browser

import (
	"crypto/rand"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

func TestTroubleShowsTheErrorsOfRealDestinations(t *testing.T) {
	t.Parallel()
	r, brokers := opstest.New(t), testenv.KafkaBrokers(t)
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: brokers})
	require.NoError(t, err)
	t.Cleanup(func() { producer.Close() })
	publisher, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: testenv.AMQPURL(t)})
	require.NoError(t, err)
	t.Cleanup(func() { publisher.Close() })
	engine, err := camunda.New(camunda.Config{URL: testenv.CamundaURL(t)})
	require.NoError(t, err)
	worker, err := workflow.NewWorker(r.URL, workflow.WorkerConfig{Engine: engine})
	require.NoError(t, err)
	t.Cleanup(worker.Close)

	exchange := testenv.Name("missing")
	routes := []core.Route{
		{Name: "kafka", Topic: kafkatest.NewTopic(t, brokers, 1, "max.message.bytes", "1000").Name, Transport: producer},
		{Name: "rabbitmq", Topic: exchange, Transport: publisher},
		worker.Route("camunda"),
	}
	for i, id := range []string{"a1", "b1"} {
		e := opstest.Event(id)
		e.Payload = make([]byte, 3000+i)
		_, _ = rand.Read(e.Payload) // It never fails.
		r.Enqueue(routes[:2], e)
	}
	commands, err := workflow.NewWriter(workflow.WriterConfig{Source: "test", Route: "camunda"})
	require.NoError(t, err)
	require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
		_, err := commands.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: testenv.Name("missing"), BusinessKey: "order-1"})
		return err
	}))
	r.StartRelay(core.RelayConfig{Routes: routes})
	r.WaitCounts("kafka", ops.Counts{Dead: 2})
	r.WaitCounts("camunda", ops.Counts{Failed: 1})
	r.WaitProblem(ops.StateOutage, ops.Target{Route: "rabbitmq"})
	checks, err := reconcile.New(r.URL, reconcile.Config{})
	require.NoError(t, err)
	defer checks.Close()
	_, err = checks.Once(t.Context())
	require.NoError(t, err)

	root := dashboardtest.Serve(t, dashboardtest.Operator, r.Client)
	atBothWidths(t, func(t *testing.T, b *browser) {
		b.open(root + "trouble")
		assert.Regexp(t, `(?s)"rabbitmq" is down.*NOT_FOUND.*`+exchange, b.text(".problem"))
		assert.Regexp(t, `(?s)2 events on route kafka.*MESSAGE_TOO_LARGE.*1 event on route camunda not_deployed`, b.text("#groups"))
		b.shoot("destinations-trouble")
		b.open(root)
		b.shoot("destinations-overview")
		b.open(root + "findings")
		b.shoot("destinations-findings")
		b.click(".finding[data-key^='dead_events kafka'] [data-count]")
		assert.Equal(t, 2, b.count("#events tbody tr"))
	})
}
