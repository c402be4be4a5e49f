package testenv

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

// Server is a private server: one that a single test owns and may break.
type Server struct {
	t        TB
	name     string // of its definition in scripts/services.d
	dir      string
	env      []string
	lifeline *os.File
	address  string
}

// newServer prepares a folder and its guard, a process that kills whatever runs
// in the folder once the lifeline closes. The kernel closes it if we are killed.
func newServer(t TB, name string, env ...string) *Server {
	t.Helper()
	root, err := os.MkdirTemp("", "postern.")
	check(t, err, "create server folder")
	check(t, os.Chmod(root, 0o711), "open server folder") // root's servers run as nobody

	watched, lifeline, err := os.Pipe()
	check(t, err, "create lifeline")
	guard := services("guard", root)
	guard.Stdin = watched
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	check(t, guard.Start(), "start guard")
	_ = watched.Close()
	t.Cleanup(func() {
		_ = lifeline.Close()
		check(t, guard.Wait(), "remove "+name)
	})

	if testing.Testing() {
		// Tests need a JVM that starts quickly, benchmarks one that runs quickly.
		env = append(env, "POSTERN_TEST_JAVA_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
	}
	return &Server{t: t, name: name, dir: filepath.Join(root, name), env: env, lifeline: lifeline}
}

func startServer(t TB, name string, settings []string, env ...string) *Server {
	t.Helper()
	s := newServer(t, name, env...)
	s.address = s.do("start", settings...)
	return s
}

// Start starts the server again, on the same ports and data, and returns when
// it serves. It does nothing to a server that is running.
func (s *Server) Start() {
	s.t.Helper()
	s.do("start")
}

// Stop shuts the server down cleanly and waits for it to exit.
func (s *Server) Stop() {
	s.t.Helper()
	s.do("stop")
}

// Kill ends the server as a crash would and waits for it to exit. For
// PostgreSQL that is an immediate shutdown, for the others SIGKILL.
func (s *Server) Kill() {
	s.t.Helper()
	s.do("kill")
}

// PID returns the id of the running server's main process.
func (s *Server) PID() int {
	s.t.Helper()
	var pid int
	_, err := fmt.Sscan(s.read("main.pid"), &pid)
	check(s.t, err, "read process id")
	return pid
}

// Log returns what the server has logged, at least since it last started.
func (s *Server) Log() string {
	s.t.Helper()
	return s.read("log")
}

func (s *Server) read(file string) string {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(s.dir, file))
	check(s.t, err, "read "+s.name+"'s "+file)
	return strings.TrimSpace(string(text))
}

func (s *Server) do(verb string, args ...string) string {
	s.t.Helper()
	cmd := services(append([]string{verb, s.name, s.dir}, args...)...)
	cmd.Env = append(os.Environ(), s.env...)
	// The script holds the lifeline too, so that the guard cannot sweep the folder
	// just before a server appears in it.
	cmd.ExtraFiles = []*os.File{s.lifeline}
	return output(s.t, cmd)
}

func services(args ...string) *exec.Cmd {
	_, file, _, _ := runtime.Caller(0)
	return exec.CommandContext(context.Background(), filepath.Join(file, "../../../../scripts/services"), args...)
}

func output(t TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("testenv: %s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}
