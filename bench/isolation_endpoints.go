package main

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	endpointTenants = 1000
	// Of each 20 tenants, 3 have a bad endpoint, and so of each 20 events.
	healthyShare, badShare = 17, 3
	// trickle is the time between healthy events while the relay finds those.
	trickle = 100 * time.Millisecond
)

var faults = [badShare]string{"hangs", "refuses", "throttles"}

func init() {
	p99 := withinASecond
	p99.measure = "p99"
	register(scenario{name: "isolation/endpoints", systems: besideAlone(badEndpoints), targets: []target{keepsRate, p99}})
}

// badEndpoints lets the relay find the bad endpoints, and then measures a burst and a steady flow.
func badEndpoints(r *run, troubled bool) {
	each := r.size(endpointTenants / (healthyShare + badShare))
	first, burst, steady := 10*healthyShare*each, r.size(17_000), r.size(steadyEvents)
	url := r.database()
	t := r.newTraffic(url, backlog{events: first + int(runLimit/trickle) + burst + steady, keys: 10 * healthyShare * each}.among(healthyShare*each))
	var bad int
	if troubled {
		bad = badShare * each
		t.beside = func(i int) *core.Message {
			if i%healthyShare >= badShare {
				return nil
			}
			m := backlog{keys: 10}.message(i)
			asTrouble(m, faults[i%healthyShare]+"-"+strconv.Itoa(i/healthyShare%each))
			return m
		}
	}

	routes := standard.routesTo(t.watch(r.webhookPerTenant(r.serve(answerByTenant))))
	var outages outageLog
	began := time.Now()
	r.startPostern(url, core.RelayConfig{Routes: routes, Logger: slog.New(&outages)})
	t.burst(first)
	onset := time.Since(began)
	// With no success to compare them with, the relay would blame the whole route.
	for outages.count.Load() < int64(bad) {
		if t.commit(1); !testenv.Sleep(r.ctx, trickle) {
			r.Fatalf("the relay named only %d of %d bad endpoints", outages.count.Load(), bad)
		}
	}
	t.await()
	known := time.Since(began)

	r.timed(burst, func() { t.burst(burst) })
	p50, p99 := t.steady(steady)
	r.measure("p50", p50, "ms")
	r.measure("p99", p99, "ms")
	r.measure("onset", onset.Seconds(), "s")
	if troubled {
		r.measure("known", known.Seconds(), "s")
	}
}

// outageLog is a [slog.Handler] that counts the lanes that a relay has found unavailable.
type outageLog struct {
	lanes sync.Map
	count atomic.Int64
}

func (l *outageLog) Enabled(context.Context, slog.Level) bool { return true }
func (l *outageLog) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l *outageLog) WithGroup(string) slog.Handler            { return l }

func (l *outageLog) Handle(_ context.Context, record slog.Record) error {
	for a := range record.Attrs {
		if a.Key == "lane" && strings.Contains(record.Message, "is unavailable") {
			if _, again := l.lanes.LoadOrStore(a.Value.String(), true); !again {
				l.count.Add(1)
			}
		}
	}
	return nil
}

// answerByTenant is every tenant's endpoint.
func answerByTenant(w http.ResponseWriter, req *http.Request) {
	switch fault, _, _ := strings.Cut(req.URL.Path[1:], "-"); fault {
	case "hangs":
		<-req.Context().Done()
	case "refuses":
		panic(http.ErrAbortHandler) // This closes the connection with no reply.
	case "throttles":
		w.Header().Set("Retry-After", "5")
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		acceptSlowly(w, req)
	}
}
