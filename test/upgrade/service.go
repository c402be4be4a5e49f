package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/workflow"
)

var noRetries = core.RetryPolicy{Backoff: []time.Duration{time.Hour}}

type service struct {
	urls          roles
	outside       outside
	writes, reads *pgxpool.Pool
	commands      *workflow.Writer
	guarded       http.Handler
	consumers     map[string]*inbox.Consumer
	stopRelay     func()
	running       sync.WaitGroup
}

func newService(ctx context.Context, urls roles) (*service, error) {
	s := &service{urls: urls, consumers: map[string]*inbox.Consumer{}, stopRelay: func() {}}
	var errs [5]error
	s.outside.db, errs[0] = pgxpool.New(ctx, urls.Owner)
	s.writes, errs[1] = pgxpool.New(ctx, urls.Writer)
	s.reads, errs[2] = pgxpool.New(ctx, urls.Consumer)
	s.commands, errs[3] = workflow.NewWriter(workflow.WriterConfig{Source: "shop", Route: "workflow"})
	s.guarded, errs[4] = s.newGuarded()
	return s, errors.Join(errs[:]...)
}

func (s *service) do(ctx context.Context, r request) (string, error) {
	switch {
	case r.Serve != nil:
		return "", s.serve(ctx, *r.Serve)
	case r.Handle != nil:
		return s.handle(ctx, r.Consumer, *r.Handle)
	case r.Command != nil:
		post, reply := httptest.NewRequestWithContext(ctx, http.MethodPost, "/pay", strings.NewReader(r.Command.Body)), httptest.NewRecorder()
		post.Header.Set("Idempotency-Key", r.Command.Key)
		s.guarded.ServeHTTP(reply, post)
		if reply.Code != http.StatusOK {
			return fmt.Sprint(reply.Code), nil
		}
		return reply.Body.String(), nil
	}
	var stored bool
	err := pgx.BeginFunc(ctx, s.writes, func(tx pgx.Tx) (err error) {
		switch {
		case r.Start != nil:
			stored, err = s.commands.Start(ctx, core.Pgx(tx), *r.Start)
		case r.Correlate != nil:
			stored, err = s.commands.Correlate(core.CausedBy(ctx, core.Event{Source: "bank", ID: r.Cause}), core.Pgx(tx), *r.Correlate)
		default:
			if err = enqueue(ctx, tx, r.Route, r.Enqueue...); errors.Is(err, core.ErrDuplicate) {
				return nil
			}
			stored = true
		}
		return err
	})
	if !stored {
		return "duplicate", err
	}
	return "stored", err
}

func enqueue(ctx context.Context, tx pgx.Tx, route string, events ...core.Event) error {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "shop", Routes: []core.Route{{Name: route}}})
	if err != nil {
		return err
	}
	return outbox.Enqueue(ctx, core.Pgx(tx), events...)
}

func (s *service) serve(ctx context.Context, names []string) error {
	s.stopRelay()
	if len(names) == 0 {
		return nil
	}
	worker, err := workflow.NewWorker(s.urls.Relay, workflow.WorkerConfig{Engine: s.outside})
	if err != nil {
		return err
	}
	routes := make([]core.Route, len(names))
	for i, name := range names {
		if routes[i] = (core.Route{Name: name, Transport: s.outside, Retry: noRetries}); name == "workflow" {
			routes[i] = worker.Route(name)
		}
	}
	relay, err := core.NewRelay(s.urls.Relay, core.RelayConfig{Routes: routes})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	s.stopRelay = func() {
		cancel()
		<-stopped
	}
	s.running.Go(func() {
		defer close(stopped)
		defer worker.Close()
		check(relay.Run(ctx))
	})
	return nil
}

// handle returns the messages' outcomes. The consumer "guarded" has both order
// guards, and "batched" takes batches. Each effect has a follow-up.
func (s *service) handle(ctx context.Context, name string, messages []inbox.Message) (string, error) {
	consumer := s.consumers[name]
	if consumer == nil {
		cfg := inbox.Config{Name: name, Retry: noRetries, SkipStale: name == "guarded", HoldEarly: name == "guarded"}
		if name == "batched" {
			cfg.Workers, cfg.BatchSize = 1, 10
		}
		var err error
		consumer, err = inbox.New(inbox.Pgx(s.reads), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			if err := s.outside.fault(ctx, e.ID); err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, `INSERT INTO effect (place, id, payload) VALUES ($1, $2, $3)`, name, e.ID, e.Payload); err != nil {
				return err
			}
			return enqueue(ctx, tx, "follow-ups", core.Event{Type: "Handled", Key: name})
		})
		if err != nil {
			return "", err
		}
		s.consumers[name] = consumer
		s.running.Go(func() { check(consumer.Run(ctx)) })
	}
	outcomes, errs := make([]string, len(messages)), make([]error, len(messages))
	var handling sync.WaitGroup
	for i, m := range messages {
		handling.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			outcome, err := consumer.Handle(ctx, m)
			if outcomes[i] = string(outcome); err != nil {
				errs[i] = errors.Join(err, consumer.Ready())
			}
		})
	}
	handling.Wait()
	return strings.Join(outcomes, " "), errors.Join(errs...)
}

// newGuarded returns a handler that answers with a new id each time that it runs.
func (s *service) newGuarded() (http.Handler, error) {
	store, err := idempotency.New(idempotency.Config{})
	if err != nil {
		return nil, err
	}
	once, err := idempotency.Middleware(store, func(ctx context.Context) (pgx.Tx, error) { return s.writes.Begin(ctx) },
		idempotency.HTTPConfig{Scope: func(*http.Request) string { return "acme/user-1" }})
	if err != nil {
		return nil, err
	}
	return once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, core.NewID()) })), nil
}
