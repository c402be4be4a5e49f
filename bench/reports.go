package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

const (
	opsTenth = "postern-tenth"

	// opsLogSQL makes a day's log of %[1]d events on 3 routes, 4 topics and 100
	// tenants. Every 51st is parked, in lines of ten behind a dead one.
	opsLogSQL = `
		INSERT INTO postern.outbox (position, created_at, occurred_at, event_version, route, id, source, topic, event_type,
			content_type, partition_key, tenant_id, aggregate_id, correlation_id, payload)
		SELECT n, now() - (%[1]d - n) * interval '1 day' / %[1]d, now(), 1, 'route-' || a %% 3, 'e' || lpad(n::text, 9, '0'), 'bench',
			'topic-' || a %% 4, 'QuoteAccepted', 'application/json', k, 'tenant-' || a %% 100, k, 'c' || lpad((n / 3)::text, 9, '0'), '{}'
		FROM generate_series(1, %[1]d) n,
			LATERAL (SELECT CASE WHEN n %% 51 = 0 THEN n / 510 ELSE n / 10 END AS a) aggregate,
			LATERAL (SELECT CASE WHEN n %% 51 = 0 THEN 'P' ELSE 'Q' END || lpad(a::text, 9, '0') AS k) key;
		SELECT setval('postern.outbox_position', %[1]d);
		INSERT INTO postern.outbox_parked (position, route, partition_key, status, line, last_error_code, last_error_message)
		SELECT position, route, partition_key, CASE WHEN dead THEN 'DEAD' ELSE 'HELD' END, position,
			CASE WHEN dead THEN 'http_' || 400 + position %% 7 END, CASE WHEN dead THEN 'the order ' || gen_random_uuid() || ' has no price' END
		FROM postern.outbox, LATERAL (SELECT position %% 510 = 0 OR position = 51 AS dead) head WHERE position %% 51 = 0;
		INSERT INTO postern.outbox_checkpoint (route, n, token, lease_until, high_water, last_line, created_at)
		SELECT 'route-' || r, m, 1, now(), (%[1]d - 100)::bigint * m / 1440, %[1]d, now() - (1440 - m) * interval '1 minute'
		FROM generate_series(0, 2) r, generate_series(1, 1440) m;
		UPDATE postern.outbox_checkpoint SET high_water = %[1]d - 50 WHERE n = 1440;
		DELETE FROM postern.outbox_parked WHERE position > %[1]d - 50`
)

// opsReport returns a function that makes a report once.
type opsReport func(r *run, c *ops.Client) func()

func init() {
	reports := map[string]opsReport{
		"status": func(r *run, c *ops.Client) func() {
			return func() {
				status, err := c.Diagnose(r.ctx)
				r.must(err)
				if status.Routes[0].Held == 0 {
					r.Fatalf("the status shows no held event")
				}
			}
		},
		"trace": func(r *run, c *ops.Client) func() {
			return func() {
				_, err := ops.Trace(r.ctx, ops.TraceQuery{AggregateID: "P000000001"}, c)
				r.must(err)
			}
		},
		"scrape": func(r *run, c *ops.Client) func() {
			t, handler := telemetryToPrometheus(r)
			stop, err := t.Observe(c)
			r.must(err)
			r.Cleanup(func() { _ = stop() })
			return opsGet(r, handler, "/metrics", http.StatusOK)
		},
	}
	for name, path := range map[string]string{
		"overview": "/", "trouble": "/trouble", "findings": "/findings", "search": "/search", "search-dead": "/search?status=dead",
		"event": "/event?id=e000000561", "trace": "/trace?id=e000000561", "operations": "/operations", "overview-24h": "/?hours=24",
		"search-tenant": "/search?tenant=tenant-7", "search-near": "/search?tenant=Tenant-7", "search-none": "/search?type=Unknown",
		"search-no-tenant": "/search?tenant=Unknown", "search-time": "/search?since=last+10+minutes", "trace-none": "/trace?id=unknown",
	} {
		reports["page-"+name] = func(r *run, c *ops.Client) func() {
			handler, err := dashboard.New(dashboard.Config{Client: c, Authorize: func(*http.Request) (dashboard.Access, error) {
				return dashboard.Access{Actor: "bench"}, nil
			}})
			r.must(err)
			if name == "trace-none" {
				return opsGet(r, handler, path, http.StatusNotFound)
			}
			return opsGet(r, handler, path, http.StatusOK)
		}
	}
	for name, report := range reports {
		register(scenario{name: "reports/" + name, targets: []target{{atMost: 2, against: opsTenth}, {atMost: 100, absolute: true}},
			systems: systems{postern: report.on(5_100_000), opsTenth: report.on(510_000)}})
	}
}

func opsGet(r *run, handler http.Handler, path string, status int) func() {
	return func() {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequestWithContext(r.ctx, http.MethodGet, path, nil))
		if reply.Code != status {
			r.Fatalf("GET %s: status %d", path, reply.Code)
		}
	}
}

func opsClient(r *run, url string) *ops.Client {
	c, err := ops.New(url, ops.Config{})
	r.must(err)
	r.Cleanup(c.Close)
	return c
}

// on measures the median time of the report on a log of that many events.
func (report opsReport) on(events int) func(*run) {
	return func(r *run) {
		events := max(r.size(events), 2000)
		url := r.seeded(fmt.Sprint("reports ", events), func(r *run, url string) {
			r.exec(url, fmt.Sprintf(opsLogSQL, events), "VACUUM ANALYZE")
		})
		once := report(r, opsClient(r, url))
		r.reportMedian(func(float64) func() { return once })
	}
}

// reportMedian times 15 calls. prepare returns each, given the share that has been made.
func (r *run) reportMedian(prepare func(share float64) func()) {
	times := make([]time.Duration, 15)
	for i := range times {
		call := prepare(float64(i) / float64(len(times)))
		began := time.Now()
		call()
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	r.report(times[len(times)/2].Seconds()*1000, "ms")
}
