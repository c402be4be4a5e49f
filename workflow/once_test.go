package workflow_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
)

const (
	changeKey = "${execution.setProcessBusinessKey('changed')}"
	restarted = "server_started_at = server_started_at - interval '1 day'"
)

// startedBefore submits a start, gives its record a past by SQL assignments, and only then runs a worker.
func startedBefore(t *testing.T, past string) (r *rig, id string) {
	r = newRig(t)
	r.deploy()
	id = r.start(workflow.Start{})
	testenv.Exec(t, r.URL, "UPDATE postern.workflow_record SET "+past)
	r.run(workflow.WorkerConfig{})
	return r, id
}

// age moves the stored deadlines, as if time had passed.
func (r *rig) age(d time.Duration) {
	_, err := r.Pool.Exec(r.t.Context(), "UPDATE postern.workflow_record SET call_deadline = call_deadline - $1::interval", d)
	require.NoError(r.t, err)
}

// staysInDoubt waits until the worker has looked at a command again and put it off.
func (r *rig) staysInDoubt(id string) {
	r.t.Helper()
	since := testenv.Value[time.Time](r.t, r.URL, "SELECT now() + interval '1.5 s'")
	testenv.Eventually(r.t, "the command to be put off again", func() (again bool) {
		var status string
		require.NoError(r.t, r.Pool.QueryRow(r.t.Context(), `SELECT status, (last_error_code = 'in_doubt' AND next_attempt_at > $2) IS TRUE
			FROM postern.workflow_command WHERE id = $1`, id, since).Scan(&status, &again))
		require.NotEqual(r.t, "SUCCEEDED", status)
		return again
	})
}

func TestLostReplyIsFoundWhateverTheProcessDoes(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		step, expression string
		messages         []string
	}{
		"changes its key":          {"step0", changeKey, []string{"never"}},
		"changes its key and ends": {"end", changeKey, nil},
		"removes its variables":    {"step0", changeKey + "${execution.removeVariables()}", []string{"never"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.engine.Deploy("", camundatest.Evaluating(camundatest.Receiving(r.process, test.messages...), test.step, test.expression))
			r.once(loseReply)
			r.run(workflow.WorkerConfig{})
			id := r.start(workflow.Start{})
			testenv.Eventually(t, "an instance", func() bool { return len(r.engine.Instances(r.process)) > 0 })
			r.age(time.Hour)
			assert.Equal(t, "changed", r.onlyInstance(id).BusinessKey)
		})
	}
}

func TestMessageThatChangesTheBusinessKeyIsFound(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.engine.Deploy("", camundatest.Evaluating(camundatest.Receiving(r.process, "paid"), "end", changeKey))
	r.run(workflow.WorkerConfig{})
	instance := r.onlyInstance(r.start(workflow.Start{})).ID
	r.once(loseReply)
	assert.Equal(t, instance, r.await(r.send(workflow.Message{Name: "paid"}), "SUCCEEDED").Instance)
}

func TestCalledProcessThatInheritsTheMarkerIsNoDuplicate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.engine.Deploy("", camundatest.Receiving(r.process+"_called", "never"))
	r.engine.Deploy("", strings.Replace(camundatest.Receiving(r.process, "paid"), `<endEvent id="end"/>`, fmt.Sprintf(
		`<callActivity id="end" calledElement="%s_called" xmlns:c="http://camunda.org/schema/1.0/bpmn"><extensionElements>
		<c:in variables="all"/><c:in businessKey="#{execution.processBusinessKey}"/></extensionElements></callActivity>`, r.process), 1))
	r.run(workflow.WorkerConfig{})
	r.onlyInstance(r.start(workflow.Start{}))
	r.once(loseReply)
	r.onlyInstance(r.send(workflow.Message{Name: "paid"}))
}

func TestSlowStartIsAwaitedForMinutes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	arrived, release := r.hold()
	r.run(workflow.WorkerConfig{Timeout: 3 * time.Second})
	id := r.start(workflow.Start{})
	arrived()
	r.age(4 * time.Minute)
	r.staysInDoubt(id)
	release()
	r.onlyInstance(id)
}

func TestStartThatFormat1BeganIsAwaitedAndFound(t *testing.T) {
	t.Parallel()
	r, id := startedBefore(t, "attempt_count = 1, call_deadline = now() - interval '10 s'")
	r.staysInDoubt(id)
	r.engine.Start(r.process, r.process)
	r.onlyInstance(id)
	assert.Zero(t, r.calls.Load())
}

func TestInstanceThatSomethingElseStartedIsNotTheCommands(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	foreign := r.engine.Start(r.process, r.process)
	r.once(func(w http.ResponseWriter, _ func() *httptest.ResponseRecorder) {
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.run(workflow.WorkerConfig{})
	assert.NotEqual(t, foreign, r.await(r.start(workflow.Start{}), "SUCCEEDED").Instance)
	assert.Len(t, r.engine.Instances(r.process), 2)
}

func TestCallThatAFailoverMayHaveForgottenIsAwaited(t *testing.T) {
	t.Parallel()
	r, id := startedBefore(t, restarted+", timeline = '00000000'")
	r.staysInDoubt(id)
	r.age(time.Hour)
	r.onlyInstance(id)
}

func TestRestartThatLostNothingDelaysNothing(t *testing.T) {
	t.Parallel()
	r, id := startedBefore(t, restarted)
	r.onlyInstance(id)
}

func TestCommandSubmittedAgainAfterARestoreCallsNothing(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		ctx context.Context
		key string
	}{
		"for an event":      {ctx: core.CausedBy(t.Context(), core.Event{Source: "quotes", ID: "1"})},
		"outside a handler": {ctx: t.Context(), key: "first payment"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			before, restored := newRig(t), newRig(t)
			before.deploy("paid", "paid")
			restored.process = before.process
			for _, r := range []*rig{before, restored} {
				r.run(workflow.WorkerConfig{})
				variables := workflow.Variables{"at": workflow.Time(time.Now())}
				r.onlyInstance(r.submit(func(_ context.Context, tx core.Tx) (bool, error) {
					return r.writer.Start(tt.ctx, tx, workflow.Start{Process: r.process, BusinessKey: r.process, Variables: variables})
				}))
				assert.Equal(t, "ACTIVE", r.onlyInstance(r.submit(func(_ context.Context, tx core.Tx) (bool, error) {
					return r.writer.Correlate(tt.ctx, tx, workflow.Message{Name: "paid", BusinessKey: r.process, Key: tt.key, Variables: variables})
				})).State)
			}
			assert.Zero(t, restored.calls.Load())
		})
	}
}
