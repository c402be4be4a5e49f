package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// publishJob is an event as a River job. River keeps no order.
type publishJob struct {
	ID, Source, Topic, Type, Key, Tenant, AggregateType, AggregateID, ContentType string

	CorrelationID    string `json:",omitempty"`
	Version          int
	AggregateVersion int64
	OccurredAt       time.Time
	// A string is cheaper than base64 and, unlike jsonb, keeps the bytes.
	Payload string
}

func (publishJob) Kind() string { return "publish" }

func jobOf(m *core.Message) publishJob {
	return publishJob{
		m.ID, m.Source, m.Topic, m.Type, m.Key, m.Tenant, m.AggregateType, m.AggregateID, m.ContentType,
		m.CorrelationID, m.Version, m.AggregateVersion, m.OccurredAt, string(m.Payload),
	}
}

func (j *publishJob) message() *core.Message {
	return &core.Message{Route: benchRoute, Topic: j.Topic, Event: core.Event{
		ID: j.ID, Source: j.Source, Type: j.Type, Key: j.Key, Tenant: j.Tenant, AggregateType: j.AggregateType,
		AggregateID: j.AggregateID, ContentType: j.ContentType, CorrelationID: j.CorrelationID, Version: j.Version,
		AggregateVersion: j.AggregateVersion, OccurredAt: j.OccurredAt, Payload: []byte(j.Payload),
	}}
}

// drainRiver measures River, with a job for each event, and checks that every
// event arrives.
func (r *run) drainRiver(b backlog, to core.Transport) {
	b.events = r.size(b.events)
	url := r.reach(r.riverBacklog(b))
	t := newTally(b, false)
	r.drain(t, func() func() { return r.startRiver(url, t.watch(to)) })
}

// riverBacklog returns a database with a job for each event.
func (r *run) riverBacklog(b backlog) string {
	url := r.riverDatabase()
	r.load(url, pgx.Identifier{"river_job"}, []string{"kind", "max_attempts", "args"}, b.events, func(i int) ([]any, error) {
		job := jobOf(b.message(i))
		args, err := json.Marshal(job)
		return []any{job.Kind(), river.MaxAttemptsDefault, args}, err
	})
	return url
}

func (r *run) riverDatabase() string {
	url := testenv.Database(r)
	migrator, err := rivermigrate.New(riverpgxv5.New(r.pool(url, 1)), &rivermigrate.Config{Logger: errorsOnly})
	r.must(err)
	_, err = migrator.Migrate(r.ctx, rivermigrate.DirectionUp, nil)
	r.must(err)
	r.exec(url, "ALTER TABLE river_job ALTER args SET COMPRESSION lz4")
	return url
}

func (r *run) startRiver(url string, to core.Transport) (stop func()) {
	return r.startRiverWith(r.pool(url, 8), r.tuned("river.workers", 5000), func(ctx context.Context, job *river.Job[publishJob]) error {
		return to.Publish(ctx, []*core.Message{job.Args.message()})[0]
	})
}

func (r *run) startRiverWith(pool *pgxpool.Pool, maxWorkers int, work func(context.Context, *river.Job[publishJob]) error) (stop func()) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(work))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Workers:           workers,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		FetchCooldown:     max(river.FetchCooldownMin, r.gather),
		FetchPollInterval: max(river.FetchPollIntervalMin, r.gather),
		Logger:            slog.New(slog.DiscardHandler),
	})
	r.must(err)
	return r.background(func(ctx context.Context) error {
		if err := client.Start(ctx); err != nil {
			return err
		}
		<-client.Stopped()
		return nil
	})
}
