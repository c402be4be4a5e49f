package workflow_test

import (
	"context"
	"fmt"
	"io"
	"math"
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
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

func TestStartSendsTypedVariables(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("never")
	r.run(workflow.WorkerConfig{})
	instant := time.Date(2030, 2, 3, 4, 5, 6, 789_999_999, time.FixedZone("", 7200))
	id := r.start(workflow.Start{BusinessKey: ` "é", %_&`, Variables: workflow.Variables{
		"text": workflow.String("${żółć}"), "yes": workflow.Bool(true), "long": workflow.Int(math.MaxInt64), "int": workflow.Int32(-1),
		"double": workflow.Float(2), "time": workflow.Time(instant), "bytes": workflow.Bytes([]byte{0, 255}), "null": workflow.Null(),
	}})
	assert.Equal(t, r.process+` "é", %_&`, r.onlyInstance(id).BusinessKey)
	assert.Equal(t, 1, r.command(id).Attempts)

	got := map[string]string{}
	for _, v := range r.engine.Variables(r.process) {
		got[strings.Replace(v.Name, strings.ReplaceAll(id, "-", ""), "ID", 1)] = v.Type + " " + string(v.Value)
		if v.Type == "Bytes" { // A listing leaves them out.
			resp, err := http.Get(r.engine.URL + "/history/variable-instance/" + v.ID + "/data")
			require.NoError(t, err)
			data, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			got[v.Name] = fmt.Sprintf("Bytes %x", data)
		}
	}
	stored, err := time.Parse(`Date "2006-01-02T15:04:05.000-0700"`, got["time"])
	require.NoError(t, err)
	assert.WithinDuration(t, instant.Truncate(time.Millisecond), stored, 0)
	delete(got, "time")
	assert.Equal(t, map[string]string{
		"text": `String "${żółć}"`, "yes": "Boolean true", "long": "Long 9223372036854775807", "int": "Integer -1",
		"double": "Double 2.0", "bytes": "Bytes 00ff", "null": "Null null", "postern_ID": "Boolean true",
	}, got)
}

func TestLostReplyGivesOneInstance(t *testing.T) {
	t.Parallel()
	gatewayTimeout := func(w http.ResponseWriter, forward func() *httptest.ResponseRecorder) {
		forward()
		w.WriteHeader(http.StatusGatewayTimeout)
	}
	for name, test := range map[string]struct {
		fault    fault
		messages []string
		state    string
	}{
		"running":         {loseReply, []string{"never"}, "ACTIVE"},
		"already ended":   {loseReply, nil, "COMPLETED"},
		"gateway timeout": {gatewayTimeout, nil, "COMPLETED"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.deploy(test.messages...)
			r.once(test.fault)
			r.run(workflow.WorkerConfig{})
			assert.Equal(t, test.state, r.onlyInstance(r.start(workflow.Start{})).State)
			assert.EqualValues(t, 1, r.calls.Load())
		})
	}
}

func TestTenantsWithOneBusinessKeyStayApart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(workflow.WorkerConfig{})
	// Each start fails first, so it looks in the engine, where the others are.
	for _, tenant := range []string{"a", "", "a,b c"} {
		id := r.start(workflow.Start{Tenant: tenant})
		r.await(id, "FAILED not_deployed")
		r.engine.Deploy(tenant, camundatest.Receiving(r.process, "paid"))
		r.await(id, "SUCCEEDED")
	}
	require.Len(t, r.engine.Instances(r.process), 3)
	for _, tenant := range []string{"", "a,b c", "a"} {
		c := r.await(r.send(workflow.Message{Tenant: tenant, Name: "paid"}), "SUCCEEDED")
		reached := r.engine.Instances(r.process, "processInstanceId", c.Instance)[0]
		assert.Equal(t, tenant, reached.TenantID)
		assert.Equal(t, "COMPLETED", reached.State)
	}
}

func TestEngineOutageKillsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("paid")
	var network *proxy.Proxy
	network, r.gateway = proxy.ForURL(t, r.gateway)
	network.Cut()
	worker := r.run(workflow.WorkerConfig{}, func(route *core.Route) { route.Retry.MaxAttempts = 1 })
	var ids []string
	for i := range 5 {
		key := fmt.Sprint(i)
		ids = append(ids, r.start(workflow.Start{BusinessKey: key}), r.send(workflow.Message{BusinessKey: key, Name: "paid", MaxWait: time.Millisecond}))
	}
	testenv.Eventually(t, "the outage to be reported", func() bool {
		return testenv.Value[bool](t, r.URL, "SELECT outage IS NOT NULL FROM postern.outbox_route")
	})
	unfinished, err := worker.Unfinished(t.Context(), 0, 100)
	require.NoError(t, err)
	require.Len(t, unfinished, len(ids))
	for i, c := range unfinished {
		assert.Equal(t, ids[i], c.ID)
		assert.Equal(t, "PENDING", c.Status)
	}
	unfinished, err = worker.Unfinished(t.Context(), time.Hour, 100)
	require.NoError(t, err)
	assert.Empty(t, unfinished)

	network.Restore()
	for _, id := range ids {
		r.await(id, "SUCCEEDED")
	}
	assert.Len(t, r.engine.Instances(r.process, "completed", "true"), 5)
	unfinished, err = worker.Unfinished(t.Context(), 0, 100)
	require.NoError(t, err)
	assert.Empty(t, unfinished)
}

func TestStatusFollowsTheOperator(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// A process that is not deployed kills no command, unless it is told to.
	r.run(workflow.WorkerConfig{}, func(route *core.Route) {
		worker := route.Transport
		route.Transport = core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
			outcomes := worker.Publish(ctx, batch)
			if outcomes[0] != nil {
				outcomes[0] = core.Permanent(outcomes[0])
			}
			return outcomes
		})
	})
	id := r.start(workflow.Start{})
	attempts := func(n int) {
		testenv.Eventually(t, "another attempt", func() bool { c := r.command(id); return c.Attempts == n && c.Status == "DEAD" })
	}
	attempts(1)
	r.Request("retry", id)
	attempts(2)
	r.Request("discard", id)
	r.await(id, "DISCARDED")

	r.deploy()
	r.Request("replay", id)
	r.onlyInstance(id)

	settled := func() time.Time {
		return testenv.Value[time.Time](t, r.URL, "SELECT coalesce(published_at, 'epoch') FROM postern.outbox_event")
	}
	before := settled()
	r.Request("replay", id)
	testenv.Eventually(t, "the replay", func() bool {
		assert.Equal(t, "SUCCEEDED", r.command(id).Status)
		return settled().After(before)
	})
	r.onlyInstance(id)
	assert.EqualValues(t, 3, r.calls.Load())
}

func TestCommandAcknowledgedByAnotherTransportIsNotASuccess(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(workflow.WorkerConfig{}, func(route *core.Route) {
		route.Transport = core.TransportFunc(func(_ context.Context, batch []*core.Message) []error { return make([]error, len(batch)) })
	})
	r.await(r.start(workflow.Start{}), "MISROUTED")
}

func TestCallThatAFailoverForgotIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	id := r.start(workflow.Start{})
	// The old primary's worker made the call; this server has only the command.
	engine, err := camunda.New(camunda.Config{URL: r.engine.URL})
	require.NoError(t, err)
	_, err = engine.Execute(t.Context(), workflow.Command{Type: workflow.StartProcess, Name: r.process, BusinessKey: r.process})
	require.NoError(t, err)
	testenv.Exec(t, r.URL, "UPDATE postern.workflow_record SET server_started_at = server_started_at - interval '1 day'")

	r.run(workflow.WorkerConfig{})
	r.onlyInstance(id)
}

func TestDuplicateThroughTheOpenWindowIsReported(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	_, release := r.hold()
	r.run(workflow.WorkerConfig{Timeout: 3 * time.Second, Grace: time.Millisecond})
	id := r.start(workflow.Start{})
	r.await(id, "SUCCEEDED")
	release()

	var c command
	testenv.Eventually(t, "the duplicate to be recorded", func() bool {
		c = r.command(id)
		return len(c.Duplicates) > 0 && len(c.Duplicates) == len(r.engine.Instances(r.process))-1
	})
	recorded := append([]string{c.Instance}, c.Duplicates...)
	for _, instance := range r.engine.Instances(r.process) {
		assert.Contains(t, recorded, instance.ID)
	}

	testenv.Exec(t, r.URL, "UPDATE postern.workflow_record SET recheck_until = now()")
	testenv.Eventually(t, "the watch to end", func() bool {
		return testenv.Value[bool](t, r.URL, "SELECT recheck_until IS NULL FROM postern.workflow_record")
	})
}

func TestProcessThatIsNotDeployedHoldsOnlyItsLane(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy()
	var waiting []string
	later := r.process + "_later"
	for key := range strings.SplitSeq("abcdef", "") {
		waiting = append(waiting, r.submit(func(ctx context.Context, tx core.Tx) (bool, error) {
			return r.writer.Start(ctx, tx, workflow.Start{Process: later, BusinessKey: later + key})
		}))
	}
	r.run(workflow.WorkerConfig{}, func(route *core.Route) { route.Retry.MaxAttempts = 1 })
	for key := range strings.SplitSeq("abcdef", "") {
		r.await(r.start(workflow.Start{BusinessKey: key}), "SUCCEEDED")
	}
	r.engine.Deploy("", camundatest.Receiving(later))
	for _, id := range waiting {
		r.await(id, "SUCCEEDED")
	}
}
