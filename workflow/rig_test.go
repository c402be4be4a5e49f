package workflow_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

const routeName = "workflow"

func TestMain(m *testing.M) {
	testenv.RunRole(testenv.Roles{"worker": runWorker})
	os.Exit(m.Run())
}

// fault handles a start or a message in the gateway. forward has the engine
// carry it out, and returns the reply.
type fault func(w http.ResponseWriter, forward func() *httptest.ResponseRecorder)

// hangUp closes the connection without a reply.
func hangUp() { panic(http.ErrAbortHandler) }

func loseReply(_ http.ResponseWriter, forward func() *httptest.ResponseRecorder) {
	forward()
	hangUp()
}

// rig is a database and a process of its own on the shared engine, which workers
// reach through a gateway.
type rig struct {
	*outboxtest.Outbox
	t       *testing.T
	engine  camundatest.Engine
	process string
	writer  *workflow.Writer
	gateway string
	// next, if set, handles the next start or message.
	next  atomic.Pointer[fault]
	calls atomic.Int32
}

func newRig(t *testing.T) *rig {
	r := &rig{Outbox: outboxtest.New(t), t: t, engine: camundatest.Shared(t), process: testenv.Name("process")}
	var err error
	r.writer, err = workflow.NewWriter(workflow.WriterConfig{Source: "test", Route: routeName})
	require.NoError(t, err)

	engine := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: testenv.Addr(t, r.engine.URL)})
	engine.Transport = &http.Transport{DisableKeepAlives: true}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.HasSuffix(req.URL.Path, "-instance") {
			r.calls.Add(1)
			if f := r.next.Swap(nil); f != nil {
				body, _ := io.ReadAll(req.Body)
				(*f)(w, func() *httptest.ResponseRecorder {
					// An engine does not notice that its caller has gone.
					detached, reply := req.Clone(t.Context()), httptest.NewRecorder()
					detached.Body = io.NopCloser(bytes.NewReader(body))
					engine.ServeHTTP(reply, detached)
					return reply
				})
				return
			}
		}
		engine.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	r.gateway = testenv.WithAddr(t, r.engine.URL, server.Listener.Addr().String())
	return r
}

func (r *rig) once(f fault) { r.next.Store(&f) }

// hold keeps the next call in the gateway. arrived waits for it, and release lets
// the engine carry it out, but loses the reply.
func (r *rig) hold() (arrived, release func()) {
	var here, done atomic.Bool
	released := make(chan struct{})
	r.once(func(_ http.ResponseWriter, forward func() *httptest.ResponseRecorder) {
		here.Store(true)
		select {
		case <-released:
			forward()
			done.Store(true)
		case <-r.t.Context().Done():
		}
		hangUp()
	})
	return func() { testenv.Eventually(r.t, "the call to reach the gateway", here.Load) }, func() {
		close(released)
		testenv.Eventually(r.t, "the engine to carry out the call", done.Load)
	}
}

func (r *rig) deploy(messages ...string) {
	r.engine.Deploy("", camundatest.Receiving(r.process, messages...))
}

// worker is patient unless cfg says otherwise, because the engine may be busy.
func (r *rig) worker(cfg workflow.WorkerConfig) *workflow.Worker {
	var err error
	cfg.Engine, err = camunda.New(camunda.Config{URL: r.gateway})
	require.NoError(r.t, err)
	if cfg.Timeout == 0 {
		cfg.Timeout = testenv.Patience
	}
	cfg.Logger = testenv.Logger(r.t)
	worker, err := workflow.NewWorker(r.URL, cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(worker.Close)
	return worker
}

func (r *rig) run(cfg workflow.WorkerConfig, edits ...func(*core.Route)) *workflow.Worker {
	worker := r.worker(cfg)
	route := worker.Route(routeName)
	route.Retry.Backoff = []time.Duration{100 * time.Millisecond}
	for _, edit := range edits {
		edit(&route)
	}
	r.StartRelay(core.RelayConfig{Routes: []core.Route{route}})
	return worker
}

// submit commits a new command and returns its id.
func (r *rig) submit(submit func(context.Context, core.Tx) (bool, error)) (id string) {
	ctx := r.t.Context()
	require.NoError(r.t, pgx.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		submitted, err := submit(ctx, core.Pgx(tx))
		require.NoError(r.t, err)
		require.True(r.t, submitted)
		return tx.QueryRow(ctx, "SELECT id FROM postern.workflow_record WHERE submitted_in = pg_current_xact_id()").Scan(&id)
	}))
	return id
}

// start submits the rig's process. The engine is shared, so the business key is
// the process's name unless s has one.
func (r *rig) start(s workflow.Start) string {
	s.Process, s.BusinessKey = r.process, r.process+s.BusinessKey
	return r.submit(func(ctx context.Context, tx core.Tx) (bool, error) { return r.writer.Start(ctx, tx, s) })
}

func (r *rig) send(m workflow.Message) string {
	m.BusinessKey, m.Key = r.process+m.BusinessKey, core.NewID()
	return r.submit(func(ctx context.Context, tx core.Tx) (bool, error) { return r.writer.Correlate(ctx, tx, m) })
}

// command is a row of workflow_command.
type command struct {
	Status, Code, Instance string
	Attempts               int
	Duplicates             []string
}

func (r *rig) command(id string) command {
	rows, _ := r.Pool.Query(r.t.Context(), `SELECT status, coalesce(last_error_code, ''), coalesce(camunda_process_instance_id, ''),
		attempt_count, duplicate_instance_ids FROM postern.workflow_command WHERE id = $1`, id)
	c, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[command])
	require.NoError(r.t, err)
	return c
}

// await waits for a status, or a status and an error code with a space between.
func (r *rig) await(id, want string) (c command) {
	r.t.Helper()
	testenv.Eventually(r.t, "a command to be "+want, func() bool {
		c = r.command(id)
		return want == c.Status || want == c.Status+" "+c.Code
	})
	return c
}

// onlyInstance waits for a start, and checks that it has just the instance that
// it names.
func (r *rig) onlyInstance(id string) camundatest.Instance {
	r.t.Helper()
	c := r.await(id, "SUCCEEDED")
	r.WaitStatus(id, "PUBLISHED")
	instances := r.engine.Instances(r.process)
	require.Len(r.t, instances, 1)
	require.Equal(r.t, instances[0].ID, c.Instance)
	require.Empty(r.t, c.Duplicates)
	return instances[0]
}
