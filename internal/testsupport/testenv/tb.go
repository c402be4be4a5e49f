package testenv

import (
	"context"
	"errors"
	"fmt"
	"log"
	"runtime"
	"sync"
)

// TB is the part of [testing.TB] that the helpers use.
type TB interface {
	Helper()
	Cleanup(func())
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Run lets a program use the helpers. It calls fn, then the cleanups, and
// returns fn's error together with every failure.
//
// As in a test, a failure ends the goroutine that met it. Any goroutine may
// fail, and that cancels fn's context.
func Run(ctx context.Context, fn func(ctx context.Context, t TB) error) error {
	ctx, cancel := context.WithCancel(ctx)
	s := &scope{cancel: cancel}
	survive(func() { s.record(fn(ctx, s)) })
	cancel()
	for cleanup := s.pop(); cleanup != nil; cleanup = s.pop() {
		survive(cleanup)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// survive calls fn and returns even if fn ends its goroutine.
func survive(fn func()) {
	var wg sync.WaitGroup
	wg.Go(fn)
	wg.Wait()
}

type scope struct {
	cancel context.CancelFunc

	mu       sync.Mutex
	cleanups []func()
	err      error
}

func (*scope) Helper() {}

func (*scope) Logf(format string, args ...any) { log.Printf(format, args...) }

func (s *scope) Fatalf(format string, args ...any) {
	s.record(fmt.Errorf(format, args...))
	s.cancel()
	runtime.Goexit()
}

func (s *scope) Cleanup(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, fn)
}

func (s *scope) record(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.Join(s.err, err)
}

func (s *scope) pop() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.cleanups) - 1
	if last < 0 {
		return nil
	}
	fn := s.cleanups[last]
	s.cleanups = s.cleanups[:last]
	return fn
}

// Must fails t if err is not nil.
func Must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func check(t TB, err error, doing string) {
	t.Helper()
	if err != nil {
		t.Fatalf("testenv: %s: %v", doing, err)
	}
}

// Background calls run in a goroutine. stop cancels its context and fails t if it
// returned an error; the end of the test calls stop too.
func Background(t TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	var once sync.Once
	stop = func() {
		t.Helper()
		cancel()
		var err error
		once.Do(func() { err = <-done })
		check(t, err, "run in the background")
	}
	t.Cleanup(stop)
	return stop
}
