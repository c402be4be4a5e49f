package workflow_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/transports/transporttest"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	gateway := r.gateway
	transporttest.Run(t, func(t *testing.T) transporttest.Destination {
		network, engineURL := proxy.ForURL(t, gateway)
		engine, err := camunda.New(camunda.Config{URL: engineURL})
		require.NoError(t, err)
		worker, err := workflow.NewWorker(r.URL, workflow.WorkerConfig{Engine: engine, Timeout: testenv.Patience})
		require.NoError(t, err)
		t.Cleanup(worker.Close)
		var mu sync.Mutex
		return transporttest.Destination{
			Transport: worker.Route(routeName).Transport,
			// Each message starts an instance whose business key is its id.
			Prepare: func(m *core.Message) {
				mu.Lock()
				defer mu.Unlock()
				m.Type, m.Tenant, m.AggregateID = string(workflow.StartProcess), "", m.ID
				m.Payload = []byte(`{"name": "` + r.process + `"}`)
				_, err := r.Pool.Exec(t.Context(), "SELECT postern.record_command($1, $2, NULL, $3, $1, $4, $4, NULL, NULL)", m.ID, m.Route, m.Type, r.process)
				assert.NoError(t, err)
			},
			Received: func() (started []transporttest.Delivery) {
				for _, instance := range r.engine.Instances(r.process, "sortBy", "startTime", "sortOrder", "asc") {
					started = append(started, transporttest.Delivery{ID: instance.BusinessKey})
				}
				return started
			},
			// The engine's clock is too coarse to show order.
			NoPayload: true, NoHeaders: true, NoOrder: true,
			Refuse: map[core.FailureKind]func(*core.Message){
				core.KindPlain:     func(m *core.Message) { m.Payload = []byte(`{"name": "not_deployed"}`) },
				core.KindPermanent: func(m *core.Message) { m.ID = "never submitted" },
				core.KindDeferred: func(m *core.Message) {
					m.Type, m.Payload = string(workflow.CorrelateMessage), []byte(`{"name": "early", "max_wait_ms": 1000}`)
				},
			},
			Interrupt: func() func() { network.Cut(); return network.Restore },
			Stall: func() func() {
				network.BlackHole()
				return func() {
					network.Restore()
					// The calls were dropped, so there is nothing to wait out.
					testenv.Exec(t, r.URL, "UPDATE postern.workflow_record SET call_deadline = now() WHERE call_deadline IS NOT NULL")
				}
			},
		}
	})
}

func TestLeastRightsInAnOddSchema(t *testing.T) {
	t.Parallel()
	const schema = `odd "name"; $$`
	roles := map[migrations.Access]string{migrations.Writer: testenv.Name("writer"), migrations.Relay: testenv.Name("relay")}
	for _, role := range roles {
		testenv.Exec(t, testenv.PostgresURL(t), "CREATE ROLE "+role+" LOGIN")
		t.Cleanup(func() { testenv.Exec(t, testenv.PostgresURL(t), "DROP ROLE "+role) })
	}
	r := newRig(t)
	r.deploy("paid")
	testenv.Exec(t, r.URL, "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
	_, err := migrations.Up(t.Context(), r.URL, schema)
	require.NoError(t, err)
	for access, role := range roles {
		grants, err := migrations.Grants(schema, access, role)
		require.NoError(t, err)
		testenv.Exec(t, r.URL, grants)
	}

	writer, err := workflow.NewWriter(workflow.WriterConfig{Source: "test", Route: routeName, Schema: schema})
	require.NoError(t, err)
	require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "SET LOCAL ROLE "+roles[migrations.Writer])
		require.NoError(t, err)
		_, err = writer.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: r.process, BusinessKey: r.process})
		require.NoError(t, err)
		_, err = writer.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: r.process, BusinessKey: r.process, Variables: corrected})
		require.ErrorIs(t, err, core.ErrInvalid)
		_, err = writer.Correlate(t.Context(), core.Pgx(tx), workflow.Message{Name: "paid", BusinessKey: r.process, Key: "1", MaxWait: time.Minute})
		return err
	}))

	r.once(loseReply)
	r.URL = strings.Replace(r.URL, "postgres@", roles[migrations.Relay]+"@", 1)
	worker := r.worker(workflow.WorkerConfig{Schema: schema})
	r.StartRelay(core.RelayConfig{Schema: schema, Routes: []core.Route{worker.Route(routeName)}})
	testenv.Eventually(t, "both commands", func() bool {
		unfinished, err := worker.Unfinished(t.Context(), 0, 1)
		require.NoError(t, err)
		return len(unfinished) == 0
	})
	assert.Len(t, r.engine.Instances(r.process, "completed", "true"), 1)
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.deploy("paid", "shipped")
			r.URL = testenv.ViaPgBouncer(t, r.URL) + "&default_query_exec_mode=" + mode
			r.once(loseReply)
			r.run(workflow.WorkerConfig{})
			start, shipped := r.start(workflow.Start{}), r.send(workflow.Message{Name: "shipped"})
			r.await(shipped, "SCHEDULED not_waiting")
			r.send(workflow.Message{Name: "paid"})
			r.await(shipped, "SUCCEEDED")
			assert.Equal(t, "COMPLETED", r.onlyInstance(start).State)
		})
	}
}
