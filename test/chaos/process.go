package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/postern/postern/internal/testsupport/testenv"
)

var listening = regexp.MustCompile(listeningOn + `(\S+)\n`)

// process is a writer, relay or consumer, through all its lives.
type process struct {
	t        testenv.TB
	role     string
	settings settings
	child    *testenv.Child
	addr     atomic.Value
}

func (p *process) start() {
	p.settings.Life++
	encoded, err := json.Marshal(p.settings)
	testenv.Must(p.t, err)
	p.child = testenv.StartChild(p.t, p.role, string(encoded))
	testenv.Eventually(p.t, p.settings.Name+" to listen", func() bool {
		found := listening.FindStringSubmatch(p.child.Output())
		if found == nil {
			p.requireAlive()
			return false
		}
		p.addr.Store(found[1])
		return true
	})
}

// requireAlive fails the run if the process has ended of its own accord.
func (p *process) requireAlive() {
	select {
	case <-p.child.Exited():
		p.fail("exited by itself")
	default:
	}
}

// awaitFrozen waits for a process that is about to freeze itself, since a thaw
// that came first would leave it frozen for good.
func (p *process) awaitFrozen() {
	testenv.Eventually(p.t, p.settings.Name+" to freeze", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.child.PID()))
		testenv.Must(p.t, err)
		return strings.Contains(string(stat), ") T ")
	})
}

func (p *process) kill() {
	p.child.Kill()
	if p.child.Wait() != -1 {
		p.fail("exited by itself")
	}
}

func (p *process) stop() {
	p.child.Terminate()
	if p.child.Wait() != 0 {
		p.fail("did not stop cleanly")
	}
}

func (p *process) fail(what string) {
	lines := strings.Split(p.child.Output(), "\n")
	p.t.Fatalf("%s %s, with status %d:\n%s", p.settings.Name, what, p.child.Wait(), strings.Join(lines[max(0, len(lines)-80):], "\n"))
}

// address is where the latest life listens.
func (p *process) address() string {
	addr, _ := p.addr.Load().(string)
	return addr
}

// ask sends the process a request. It reports whether the answer was 200, and
// decodes its body into reply unless that is nil.
func (p *process) ask(ctx context.Context, path string, reply *map[string]float64) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.address()+path, nil)
	testenv.Must(p.t, err)
	req.Close = true
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer res.Body.Close()
	return res.StatusCode == http.StatusOK && (reply == nil || json.NewDecoder(res.Body).Decode(reply) == nil)
}
