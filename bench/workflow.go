package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

const (
	workflowStarts      = 1000
	workflowConcurrency = 8
)

func init() {
	// Both make 8 calls at a time to one warmed engine on H2, starting a process with one
	// variable that waits at its first step. Postern drains committed commands, and its clock
	// includes the relay's start, and each command's search and two records.
	register(scenario{
		name: "workflow-start", servers: []string{"camunda"}, targets: []target{{atLeast: 0.8, against: bareClient}},
		systems: systems{
			postern: workflowDrain,
			bareClient: func(r *run) {
				n := r.size(workflowStarts)
				process := workflowProcess(r, n)
				r.timed(n, func() { workflowPost(r, process, n) })
			},
		},
	})
}

// workflowProcess deploys a new process, and checks after the run that it has n instances.
func workflowProcess(r *run, n int) string {
	deploy := func(r *run) string {
		process := testenv.Name("bench")
		camundatest.Shared(r).Deploy("", camundatest.Receiving(process, "paid"))
		return process
	}
	once(r, "warm engine", func(r *run) bool {
		workflowPost(r, deploy(r), r.size(4*workflowStarts))
		return true
	})
	process := deploy(r)
	r.Cleanup(func() {
		if got := len(camundatest.Shared(r).Instances(process)); got != n {
			r.Fatalf("%d instances for %d starts", got, n)
		}
	})
	return process
}

func workflowPost(r *run, process string, n int) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workflowConcurrency}}
	defer client.CloseIdleConnections()
	url := testenv.CamundaURL(r) + "/process-definition/key/" + process + "/start"
	var next atomic.Int64
	r.parallel(workflowConcurrency, func(int) {
		for i := next.Add(1); i <= int64(n); i = next.Add(1) {
			body := fmt.Sprintf(`{"businessKey":"%s-%d","variables":{"cents":{"type":"Long","value":%[2]d}}}`, process, i)
			req, err := http.NewRequestWithContext(r.ctx, http.MethodPost, url, strings.NewReader(body))
			r.must(err)
			req.Header.Set("Content-Type", "application/json")
			resp, err := client.Do(req)
			r.must(err)
			_, err = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
			if err != nil || resp.StatusCode != http.StatusOK {
				r.Fatalf("start: %s (%v)", resp.Status, err)
			}
		}
	})
}

func workflowDrain(r *run) {
	n, url := r.size(workflowStarts), r.database()
	process := workflowProcess(r, n)
	commands, err := workflow.NewWriter(workflow.WriterConfig{Source: benchSource, Route: benchRoute})
	r.must(err)
	r.must(pgx.BeginFunc(r.ctx, r.pool(url, 1), func(tx pgx.Tx) error {
		for i := range n {
			_, err := commands.Start(r.ctx, core.Pgx(tx), workflow.Start{
				Process: process, BusinessKey: fmt.Sprint(process, "-", i), Variables: workflow.Variables{"cents": workflow.Int(int64(i))},
			})
			r.must(err)
		}
		return nil
	}))

	engine, err := camunda.New(camunda.Config{URL: testenv.CamundaURL(r)})
	r.must(err)
	worker, err := workflow.NewWorker(url, workflow.WorkerConfig{Engine: engine, Concurrency: workflowConcurrency})
	r.must(err)
	r.Cleanup(worker.Close)
	route, done := worker.Route(benchRoute), make(chan struct{})
	var started atomic.Int64
	inner := route.Transport
	route.Transport = withTraits{core.TraitsOf(inner), func(ctx context.Context, batch []*core.Message) []error {
		outcomes := inner.Publish(ctx, batch)
		for _, err := range outcomes {
			if err == nil && started.Add(1) == int64(n) {
				close(done)
			}
		}
		return outcomes
	}}
	r.timed(n, func() {
		r.startPostern(url, core.RelayConfig{Routes: []core.Route{route}})
		select {
		case <-done:
		case <-r.ctx.Done():
			r.must(r.ctx.Err())
		}
	})
}
