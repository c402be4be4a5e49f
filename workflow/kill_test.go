package workflow_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

// runWorker takes a database URL, an engine URL and a grace period.
func runWorker(ctx context.Context, args []string) error {
	engine, err := camunda.New(camunda.Config{URL: args[1]})
	if err != nil {
		return err
	}
	grace, err := time.ParseDuration(args[2])
	if err != nil {
		return err
	}
	worker, err := workflow.NewWorker(args[0], workflow.WorkerConfig{Engine: engine, Grace: grace})
	if err != nil {
		return err
	}
	defer worker.Close()
	relay, err := core.NewRelay(args[0], core.RelayConfig{Routes: []core.Route{worker.Route(routeName)}})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// takeOver kills a worker and starts another, without the wait for its lease.
func (r *rig) takeOver(worker *testenv.Child) {
	worker.Kill()
	testenv.Exec(r.t, r.URL, "UPDATE postern.outbox_checkpoint SET lease_until = now(); DELETE FROM postern.relay_instance")
	r.run(workflow.WorkerConfig{})
}

func TestWorkerKilledBeforeTheEngineGetsTheCall(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	arrived, _ := r.hold()
	id := r.start(workflow.Start{})
	worker := testenv.StartChild(t, "worker", r.URL, r.gateway, "1h")
	arrived()
	r.takeOver(worker)
	r.await(id, "SCHEDULED in_doubt")
	testenv.Exec(t, r.URL, "UPDATE postern.workflow_record SET call_deadline = call_deadline - interval '1 hour 10 s'")
	r.onlyInstance(id)
	assert.Equal(t, 2, r.command(id).Attempts)
}

func TestWorkerKilledDuringTheCall(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("first", "second")
	arrived, release := r.hold()
	id := r.start(workflow.Start{})
	first := r.send(workflow.Message{Name: "first", MaxWait: time.Millisecond})
	second := r.send(workflow.Message{Name: "second", MaxWait: time.Millisecond})
	worker := testenv.StartChild(t, "worker", r.URL, r.gateway, "1h")
	arrived()
	r.takeOver(worker)
	r.await(id, "SCHEDULED in_doubt")
	r.await(first, "SCHEDULED behind_command")
	r.await(second, "SCHEDULED behind_command")
	release()

	r.await(second, "SUCCEEDED")
	assert.Equal(t, "COMPLETED", r.onlyInstance(id).State)
	assert.EqualValues(t, 3, r.calls.Load(), "a call was repeated, or a message overtook")
}

func TestWorkerKilledAfterTheCall(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	var started atomic.Bool
	r.once(func(_ http.ResponseWriter, forward func() *httptest.ResponseRecorder) {
		started.Store(forward().Code == http.StatusOK)
		<-t.Context().Done()
	})
	id := r.start(workflow.Start{})
	worker := testenv.StartChild(t, "worker", r.URL, r.gateway, "1h")
	testenv.Eventually(t, "the process to start", started.Load)
	r.takeOver(worker)
	r.onlyInstance(id)
	assert.EqualValues(t, 1, r.calls.Load())
}
