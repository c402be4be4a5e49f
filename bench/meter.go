package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	megabyte   = 1e6
	clockTicks = 100 // a second, in /proc
)

// meter measures what a process and PostgreSQL spend on a job.
type meter struct {
	r                *run
	pid, postmaster  int
	cpu, postgresCPU float64
}

// startMeter starts to measure this process.
func (r *run) startMeter() *meter {
	debug.FreeOSMemory() // Earlier runs must not count.
	m := r.startMeterOf(os.Getpid())
	if file := r.suite.cpuProfile; file != "" && ours(r.system) {
		f, err := os.Create(file)
		r.must(err)
		r.must(pprof.StartCPUProfile(f))
		r.Cleanup(func() {
			pprof.StopCPUProfile()
			r.must(f.Close())
		})
	}
	return m
}

// startMeterOf starts to measure a system that runs in another process.
func (r *run) startMeterOf(pid int) *meter {
	m := &meter{r: r, pid: pid, postmaster: once(r, "postmaster", findPostmaster)}
	// This sets the peak resident size back to the present one.
	r.must(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0))
	m.cpu, _ = m.process()
	m.postgresCPU, _ = m.postgres()
	return m
}

// finish reports the rate of n events in the elapsed time, and their cost.
func (m *meter) finish(n int, elapsed time.Duration) {
	m.r.report(float64(n)/elapsed.Seconds(), "events/s")
	m.cost(n)
}

// cost reports the memory used, and the processor time for each of n events.
func (m *meter) cost(n int) {
	pprof.StopCPUProfile()
	cpu, memory := m.process()
	m.r.measure("cpu", (cpu-m.cpu)*1e6/float64(n), "µs/event")
	m.r.measure("memory", memory/megabyte, "MB")
	if m.postmaster != 0 {
		cpu, memory := m.postgres()
		m.r.measure("postgres-cpu", (cpu-m.postgresCPU)*1e6/float64(n), "µs/event")
		m.r.measure("postgres-memory", memory/megabyte, "MB")
	}
}

// process returns the processor seconds so far, and the peak resident bytes.
func (m *meter) process() (cpu, memory float64) {
	p, err := procfs.NewProc(m.pid)
	m.r.must(err)
	stat, err := p.Stat()
	m.r.must(err)
	status, err := p.NewStatus()
	m.r.must(err)
	return stat.CPUTime(), float64(status.VmHWM)
}

// postgres returns the processor seconds of the server's processes, ended ones
// included, and their private bytes, which leaves out the shared buffers.
func (m *meter) postgres() (cpu, memory float64) {
	all, err := procfs.AllProcs()
	m.r.must(err)
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil || p.PID != m.postmaster && stat.PPID != m.postmaster {
			continue
		}
		cpu += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/clockTicks
		if status, err := p.NewStatus(); err == nil {
			memory += float64(status.RssAnon)
		}
	}
	return cpu, memory
}

// watchHeap returns a function that says by how many bytes the live heap has grown, at most.
func (r *run) watchHeap() (growth func() float64) {
	live := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before := live()
	var peak atomic.Uint64
	peak.Store(before)
	r.background(func(ctx context.Context) error {
		for testenv.Sleep(ctx, 10*time.Millisecond) {
			peak.Store(max(peak.Load(), live()))
		}
		return nil
	})
	return func() float64 { return float64(peak.Load() - before) }
}

// findPostmaster returns zero if PostgreSQL runs on another machine.
func findPostmaster(r *run) int {
	pid := testenv.Value[int](r, testenv.PostgresURL(r), "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, err := p.Stat()
	if err != nil || stat.Comm != "postgres" {
		return 0
	}
	return stat.PPID
}
