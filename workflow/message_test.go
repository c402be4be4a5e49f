package workflow_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/workflow"
)

func TestMessagesInTheOppositeOrderAreBothCorrelated(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("paid", "shipped")
	start := r.start(workflow.Start{})
	shipped, paid := r.send(workflow.Message{Name: "shipped"}), r.send(workflow.Message{Name: "paid"})
	r.run(workflow.WorkerConfig{})

	instance := r.await(shipped, "SUCCEEDED").Instance
	assert.Equal(t, instance, r.await(paid, "SUCCEEDED").Instance)
	assert.Equal(t, camundatest.Instance{ID: instance, BusinessKey: r.process, State: "COMPLETED"}, r.onlyInstance(start))
}

func TestMessageWaitsBehindAStartThatIsNotDeployed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	start, paid := r.start(workflow.Start{}), r.send(workflow.Message{Name: "paid", MaxWait: time.Millisecond})
	r.run(workflow.WorkerConfig{})
	r.await(start, "FAILED not_deployed")
	r.await(paid, "HELD")
	r.deploy("paid")
	assert.Equal(t, 1, r.await(paid, "SUCCEEDED").Attempts)
	assert.Equal(t, "COMPLETED", r.onlyInstance(start).State)
}

func TestMessageWithALostReplyIsCorrelatedOnce(t *testing.T) {
	t.Parallel()
	for state, messages := range map[string][]string{"ACTIVE": {"paid", "paid"}, "COMPLETED": {"paid"}} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.deploy(messages...)
			r.run(workflow.WorkerConfig{})
			start := r.start(workflow.Start{})
			instance := r.onlyInstance(start).ID
			r.once(loseReply)
			assert.Equal(t, instance, r.await(r.send(workflow.Message{Name: "paid"}), "SUCCEEDED").Instance)
			assert.Equal(t, state, r.onlyInstance(start).State)
			assert.EqualValues(t, 2, r.calls.Load())
		})
	}
}

func TestMessageThatNothingAwaitsDiesAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.deploy("paid", "shipped")
	r.run(workflow.WorkerConfig{})
	start := r.start(workflow.Start{})
	early := r.send(workflow.Message{Name: "shipped", MaxWait: 300 * time.Millisecond})
	assert.Equal(t, 3, r.await(early, "DEAD never_awaited").Attempts)

	r.await(r.send(workflow.Message{Name: "paid"}), "SUCCEEDED")
	r.Request("retry", early)
	r.await(early, "SUCCEEDED")
	assert.Equal(t, "COMPLETED", r.onlyInstance(start).State)
}

func TestMessageThatTwoInstancesAwaitIsDead(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, process := range []string{r.process, r.process + "_other"} {
		r.engine.Deploy("", camundatest.Receiving(process, "paid"))
		r.submit(func(ctx context.Context, tx core.Tx) (bool, error) {
			return r.writer.Start(ctx, tx, workflow.Start{Process: process, BusinessKey: r.process})
		})
	}
	r.run(workflow.WorkerConfig{})
	r.await(r.send(workflow.Message{Name: "paid"}), "DEAD ambiguous_message")
}

func TestMessageStartEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.engine.Deploy("", strings.NewReplacer(
		"<process", fmt.Sprintf(`<message id="m" name=%q/><process`, r.process),
		`<startEvent id="start"/>`, `<startEvent id="start"><messageEventDefinition messageRef="m"/></startEvent>`,
	).Replace(camundatest.Receiving(r.process)))
	r.run(workflow.WorkerConfig{})
	r.once(loseReply)
	r.onlyInstance(r.send(workflow.Message{Name: r.process}))

	c := r.await(r.send(workflow.Message{Name: r.process, BusinessKey: "2"}), "SUCCEEDED")
	require.Len(t, r.engine.Instances(r.process, "processInstanceId", c.Instance), 1)
}
