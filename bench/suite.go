package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// runLimit ends a run that hangs.
const runLimit = 10 * time.Minute

// suite is one invocation of the program.
type suite struct {
	options
	lifetime testenv.TB
	cache    map[string]any
}

// runAll goes on after a scenario fails, and saves after each.
func (s *suite) runAll(ctx context.Context, chosen []scenario) error {
	if testenv.Value[string](s.lifetime, testenv.PostgresURL(s.lifetime), "SHOW fsync") != "on" {
		return errors.New("PostgreSQL runs with fsync off, which would make the figures meaningless")
	}
	var all []row
	var failures error
	for _, sc := range chosen {
		rows, err := s.runScenario(ctx, sc)
		if ctx.Err() != nil {
			return errors.Join(failures, ctx.Err())
		}
		failures = errors.Join(failures, err, mergeResults(s.results, rows))
		all = append(all, rows...)
	}
	return errors.Join(failures, printTables(os.Stdout, all))
}

// runScenario lets the systems take turns, so that a drift in the machine's
// speed falls on all alike. A system that fails once gets no figures.
func (s *suite) runScenario(ctx context.Context, sc scenario) ([]row, error) {
	var samples []row
	var failures error
	names := sc.systems.names()
	for n := range s.runs {
		for _, system := range slices.Clone(names) {
			r := &run{suite: s, scenario: sc.name, system: system, first: n == 0}
			if err := r.do(ctx, sc.systems[system]); err != nil {
				log.Printf("%s, %s: %v", sc.name, system, err)
				failures = errors.Join(failures, fmt.Errorf("%s, %s: %w", sc.name, system, err))
				names = slices.DeleteFunc(names, func(name string) bool { return name == system })
				continue
			}
			samples = append(samples, r.rows...)
		}
	}
	return medians(slices.DeleteFunc(samples, func(r row) bool { return !slices.Contains(names, r.System) })), failures
}

// once builds something that later runs share, such as a seeded database. What
// build leaves to its run's Cleanup lasts until the program ends.
func once[T any](r *run, key string, build func(*run) T) T {
	if value, ok := r.suite.cache[key].(T); ok {
		return value
	}
	lasting := *r
	lasting.TB = outliving{r.TB, r.suite.lifetime}
	value := build(&lasting)
	r.suite.cache[key] = value
	return value
}

// outliving fails with a run, but cleans up with the suite.
type outliving struct {
	testenv.TB
	lifetime testenv.TB
}

func (o outliving) Cleanup(fn func()) { o.lifetime.Cleanup(fn) }
