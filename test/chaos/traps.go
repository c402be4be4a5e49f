package main

import (
	"net/http"
	"os"
	"syscall"
	"time"
)

// The points at which a process can be made to die or stop.
const (
	beforeCommit  = "before-commit"
	afterCommit   = "after-commit"
	beforePublish = "before-publish"
	afterPublish  = "after-publish" // and before the checkpoint
	inHandler     = "in-handler"
	afterEffect   = "after-effect" // committed, and not acknowledged
)

var pointsOf = map[string][]string{
	writerRole:   {beforeCommit, afterCommit},
	relayRole:    {beforePublish, afterPublish},
	consumerRole: {inHandler, afterEffect},
}

// trapPatience is how long a trap waits for the process to reach its point.
const trapPatience = 3 * time.Second

// traps catch a process at a point that a signal from outside would seldom hit.
type traps struct {
	points map[string]chan chan struct{}
}

func newTraps() *traps {
	t := &traps{points: map[string]chan chan struct{}{}}
	for _, points := range pointsOf {
		for _, point := range points {
			t.points[point] = make(chan chan struct{})
		}
	}
	return t
}

// reach returns at once unless a trap is set at the point.
func (t *traps) reach(point string) {
	select {
	case release := <-t.points[point]:
		<-release
	default:
	}
}

// ServeHTTP sets a trap, and answers 200 once it has sprung. The action is
// "kill", "freeze", or a duration for which only the caught goroutine waits.
func (t *traps) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	release := make(chan struct{})
	select {
	case t.points[r.PathValue("point")] <- release:
		defer close(release)
	case <-time.After(trapPatience):
		w.WriteHeader(http.StatusNoContent)
		return
	}
	_ = http.NewResponseController(w).Flush() // Unheard, the fault goes uncounted.
	switch action := r.PathValue("action"); action {
	case "kill":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "freeze":
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	default:
		d, _ := time.ParseDuration(action)
		time.Sleep(d)
	}
}
