package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	sampleEvery = 10 * time.Second
	// judgeFrom is the shortest run whose first third covers the warming up.
	judgeFrom = 20 * time.Minute
	// A measure is level if its median in the run's last third is at most
	// tolerance times that of the middle third, plus its unit's slack. Steady
	// growth from zero would give 1.67.
	tolerance = 1.25
)

var slack = map[string]float64{"MB": 2, "goroutines": 20, "files": 10, "connections": 10, "rows": 200}

// The tables that retention empties are as long as the traffic is heavy, so what
// must stay level is the part that is overdue.
var databaseMeasures = map[string]string{
	"postgres connections":            "pg_stat_activity WHERE backend_type = 'client backend'",
	"outbox overdue rows":             "postern.outbox WHERE created_at < now() - interval '3 min'",
	"inbox_event overdue rows":        fmt.Sprintf("postern.inbox_event WHERE greatest(processed_at, renewed_at) < now() - interval '%g s'", (keepInbox + 3*time.Minute).Seconds()),
	"idempotency_record overdue rows": "postern.idempotency_record WHERE expires_at < now() - interval '3 min'",
	"outbox_outcome overdue rows":     "postern.outbox_outcome WHERE settled_at < now() - interval '3 min'",
	"outbox_checkpoint rows":          "postern.outbox_checkpoint",
	"outbox_gap rows":                 "postern.outbox_gap",
	"outbox_parked rows":              "postern.outbox_parked",
	"outbox_request rows":             "postern.outbox_request",
	"outbox_tally rows":               "postern.outbox_tally",
	"relay_instance rows":             "postern.relay_instance",
	"inbox_parked rows":               "postern.inbox_parked",
	"inbox_discarded rows":            "postern.inbox_discarded",
	"retention_policy rows":           "postern.retention_policy",
	"inbox_attempt rows":              "postern.inbox_attempt",
}

// series holds each measure's samples. A measure's name ends in its unit.
type series map[string][]float64

// sample measures the database, and the processes that are never killed, until
// ctx ends. What a fault keeps from answering is left out.
func (w *world) sample(ctx context.Context) series {
	s := series{}
	for testenv.Sleep(ctx, sampleEvery) {
		for role, processes := range w.processes {
			limited, cancel := context.WithTimeout(ctx, 2*time.Second)
			var vitals map[string]float64
			if processes[0].ask(limited, "/vitals", &vitals) {
				for name, value := range vitals {
					s[role+" "+name] = append(s[role+" "+name], value)
				}
			}
			cancel()
		}
		err := w.database.do(ctx, func(conn *pgx.Conn) error {
			for name, from := range databaseMeasures {
				var n float64
				if err := conn.QueryRow(ctx, "SELECT count(*)::float8 FROM "+from).Scan(&n); err != nil {
					return err
				}
				s[name] = append(s[name], n)
			}
			return nil
		})
		if err != nil {
			w.t.Logf("sample: %v", err)
		}
	}
	return s
}

func serveVitals(w http.ResponseWriter, _ *http.Request) {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	files, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]float64{
		"heap MB": float64(memory.HeapAlloc) / 1e6, "goroutines": float64(runtime.NumGoroutine()), "open files": float64(len(files)),
	})
}

// report prints each measure's median in each third of the run. If asked to
// judge, it returns an error for each that grows.
func (s series) report(out *log.Logger, judge bool) error {
	var grown []error
	for _, name := range slices.Sorted(maps.Keys(s)) {
		samples := s[name]
		if len(samples) < 3 {
			continue
		}
		var medians [3]float64
		for i := range medians {
			third := slices.Sorted(slices.Values(samples[i*len(samples)/3 : (i+1)*len(samples)/3]))
			medians[i] = third[len(third)/2]
		}
		out.Printf("%-32s %8.1f, at most %.1f", name, medians, slices.Max(samples))
		if unit := name[strings.LastIndex(name, " ")+1:]; judge && medians[2] > tolerance*medians[1]+slack[unit] {
			grown = append(grown, fmt.Errorf("%s grew from %.1f to %.1f", name, medians[1], medians[2]))
		}
	}
	return errors.Join(grown...)
}
