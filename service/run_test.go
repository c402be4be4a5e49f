package service_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/service"
)

func TestMain(m *testing.M) {
	testenv.RunRole(testenv.Roles{"service": func(_ context.Context, args []string) error {
		return service.Run(context.Background(), service.Config{Listen: args[0], Handler: http.NotFoundHandler(), Health: args[0]})
	}})
	os.Exit(m.Run())
}

// get returns a status of 0 if nothing answers.
func get(url string) (status int, body string) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func awaitStatus(t *testing.T, url string, want int) {
	t.Helper()
	testenv.Eventually(t, url+" to answer "+http.StatusText(want), func() bool { status, _ := get(url); return status == want })
}

// shop is a relay and a consumer on a local route.
type shop struct {
	service.Config
	pool   *pgxpool.Pool
	outbox *core.Writer
}

func newShop(t *testing.T, url string, handler func(core.Event) error, sources ...inbox.Source) shop {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	routes, log := []core.Route{{Name: "quotes", Transport: inbox.Local("orders")}}, testenv.Logger(t)
	outbox, err := core.NewWriter(core.WriterConfig{Source: "shop", Routes: routes})
	require.NoError(t, err)
	relay, err := core.NewRelay(url, core.RelayConfig{Routes: routes, Logger: log})
	require.NoError(t, err)
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "orders", Logger: log},
		func(_ context.Context, _ pgx.Tx, e core.Event) error { return handler(e) })
	require.NoError(t, err)
	cfg := service.Config{Relays: []*core.Relay{relay}, Consumers: service.Consumers{consumer: sources}, Health: testenv.FreeAddr(t), Logger: log}
	return shop{cfg, pool, outbox}
}

func (s shop) enqueue(ctx context.Context, key string) error {
	return core.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		return s.outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "QuoteAccepted", AggregateID: key})
	})
}

func start(t *testing.T, cfg service.Config) (stop func(), result <-chan error) {
	ctx, stop := context.WithCancel(t.Context())
	done, ended := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(ended)
		done <- service.Run(ctx, cfg)
	}()
	t.Cleanup(func() { <-ended })
	return stop, done
}

func succeed(core.Event) error { return nil }

func TestRequestsUnderWayFinishWhileAllElseStillWorks(t *testing.T) {
	t.Parallel()
	db, handled := outboxtest.New(t), make(chan struct{})
	s := newShop(t, db.URL, func(core.Event) error { close(handled); return nil })
	entered, proceed := make(chan error), make(chan struct{})
	s.Listen, s.Handler = testenv.FreeAddr(t), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		entered <- s.Relays[0].Ready()
		<-proceed
		assert.NoError(t, s.enqueue(r.Context(), "Q-1"))
		<-handled
		_, _ = io.WriteString(w, "ordered")
	})
	stop, result := start(t, s.Config)
	answer := make(chan string)
	go func() {
		status, body := get("http://" + s.Listen)
		for status == 0 && t.Context().Err() == nil {
			status, body = get("http://" + s.Listen)
		}
		answer <- body
	}()
	require.NoError(t, <-entered, "no request comes before the relay is ready")
	awaitStatus(t, "http://"+s.Health+"/readyz", http.StatusOK)

	stop()
	awaitStatus(t, "http://"+s.Health+"/readyz", http.StatusServiceUnavailable)
	awaitStatus(t, "http://"+s.Health+"/livez", http.StatusOK)
	close(proceed)
	require.Equal(t, "ordered", <-answer)
	require.NoError(t, <-result)
	require.Equal(t, "PUBLISHED", testenv.Value[string](t, db.URL, "SELECT status FROM postern.outbox_event"))
	require.True(t, testenv.Value[bool](t, db.URL, "SELECT holder IS NULL FROM postern.outbox_route"), "the route was handed over")
}

func TestAStopCutsOffRequestsAfterStopTimeout(t *testing.T) {
	t.Parallel()
	entered, cut := make(chan struct{}), make(chan struct{})
	address := testenv.FreeAddr(t)
	stop, result := start(t, service.Config{
		Listen: address, Health: address, StopTimeout: time.Millisecond, Logger: testenv.Logger(t),
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			close(entered)
			<-r.Context().Done()
			close(cut)
		}),
	})
	awaitStatus(t, "http://"+address+"/readyz", http.StatusOK)
	go get("http://" + address + "/slow")
	<-entered
	stop()
	require.NoError(t, <-result)
	<-cut
}

func TestAPartThatFailsStopsTheRest(t *testing.T) {
	t.Parallel()
	t.Run("a source", func(t *testing.T) {
		t.Parallel()
		broken, fail := errors.New("no such topic"), make(chan struct{})
		s := newShop(t, outboxtest.New(t).URL, succeed, inbox.SourceFunc(func(context.Context, inbox.Deliver) error { <-fail; return broken }))
		_, result := start(t, s.Config)
		awaitStatus(t, "http://"+s.Health+"/readyz", http.StatusOK)
		close(fail)
		require.ErrorIs(t, <-result, broken)
		require.Error(t, s.Relays[0].Live())
	})
	t.Run("no schema", func(t *testing.T) {
		t.Parallel()
		require.ErrorIs(t, service.Run(t.Context(), newShop(t, testenv.Database(t), succeed).Config), core.ErrSchema)
	})
	t.Run("a port that is taken", func(t *testing.T) {
		t.Parallel()
		other := httptest.NewServer(http.NotFoundHandler())
		defer other.Close()
		health := testenv.FreeAddr(t)
		err := service.Run(t.Context(), service.Config{Listen: other.Listener.Addr().String(), Handler: http.NotFoundHandler(), Health: health})
		require.ErrorContains(t, err, "Listen: ")
		listener, err := net.Listen("tcp", health)
		require.NoError(t, err, "the other port is free again")
		require.NoError(t, listener.Close())
	})
}

func TestReadinessFollowsTheDatabaseAndNotAGateway(t *testing.T) {
	t.Parallel()
	link, url := proxy.ForURL(t, outboxtest.New(t).URL)
	s := newShop(t, url, func(core.Event) error { return core.Unavailable(errors.New("the gateway is down")) })
	start(t, s.Config)
	ready := "http://" + s.Health + "/readyz"
	awaitStatus(t, ready, http.StatusOK)
	for _, key := range []string{"a", "b", "c", "d"} {
		require.NoError(t, s.enqueue(t.Context(), key))
	}
	for consumer := range s.Consumers {
		testenv.Eventually(t, "an outage", func() bool { return consumer.Ready() != nil })
	}
	status, _ := get(ready)
	require.Equal(t, http.StatusOK, status)

	link.Cut()
	awaitStatus(t, ready, http.StatusServiceUnavailable)
	_, body := get(ready)
	assert.NotContains(t, body, "127.0.0.1")
	awaitStatus(t, "http://"+s.Health+"/livez", http.StatusOK)
	link.Restore()
	awaitStatus(t, ready, http.StatusOK)
}

func TestHealthOnTheListenAddressAnswersDuringTheStart(t *testing.T) {
	t.Parallel()
	link, url := proxy.ForURL(t, testenv.PostgresURL(t))
	link.Cut()
	s := newShop(t, url, succeed)
	s.Listen, s.Handler = s.Health, http.NotFoundHandler()
	waiting := make(chan struct{})
	s.ConfigureServer = func(server *http.Server) {
		next := server.Handler
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/early" {
				close(waiting)
			}
			next.ServeHTTP(w, r)
		})
	}
	stop, result := start(t, s.Config)
	awaitStatus(t, "http://"+s.Health+"/livez", http.StatusOK)
	awaitStatus(t, "http://"+s.Health+"/readyz", http.StatusServiceUnavailable)
	go func() { <-waiting; stop() }()
	status, _ := get("http://" + s.Listen + "/early")
	require.Equal(t, http.StatusServiceUnavailable, status, "it waited for a start that never came")
	require.NoError(t, <-result)
}

func TestASignalStopsItCleanly(t *testing.T) {
	t.Parallel()
	address := testenv.FreeAddr(t)
	child := testenv.StartChild(t, "service", address)
	awaitStatus(t, "http://"+address+"/readyz", http.StatusOK)
	child.Terminate()
	require.Zero(t, child.Wait())
	require.Contains(t, child.Output(), "service stopping")
}

func TestConfigureServerGivesTLS(t *testing.T) {
	t.Parallel()
	model := httptest.NewTLSServer(nil)
	defer model.Close()
	address := testenv.FreeAddr(t)
	start(t, service.Config{
		Listen: address, Handler: http.NotFoundHandler(), Logger: testenv.Logger(t),
		ConfigureServer: func(s *http.Server) { s.TLSConfig = &tls.Config{Certificates: model.TLS.Certificates} },
	})
	testenv.Eventually(t, "an answer over TLS", func() bool {
		response, err := model.Client().Get("https://" + address)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusNotFound
	})
}

func TestBadConfigNamesTheField(t *testing.T) {
	t.Parallel()
	handler, relay := http.NotFoundHandler(), new(core.Relay)
	for want, cfg := range map[string]service.Config{
		"nothing to run":       {},
		"Relays[0] is nil":     {Relays: []*core.Relay{nil}},
		"Relays[1] is":         {Relays: []*core.Relay{relay, relay}},
		"a nil consumer":       {Consumers: service.Consumers{nil: nil}},
		"Listen is empty":      {Handler: handler},
		"Handler is nil":       {Relays: []*core.Relay{{}}, Listen: "127.0.0.1:0"},
		`Listen is "8080"`:     {Handler: handler, Listen: "8080"},
		`Health is "http://x"`: {Handler: handler, Listen: "127.0.0.1:0", Health: "http://x"},
		"StopTimeout":          {Handler: handler, Listen: "127.0.0.1:0", StopTimeout: -1},
	} {
		assert.ErrorContains(t, service.Run(t.Context(), cfg), want)
	}
}
