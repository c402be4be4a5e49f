package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const roleVariable = "POSTERN_TEST_ROLE"

// Roles maps a role's name to what a child process does in it. The context ends
// on [Child.Terminate]. An error makes the child exit with status 1.
type Roles map[string]func(ctx context.Context, args []string) error

// RunRole plays the role that [StartChild] gave this process, and exits. In any
// other process it returns at once. Call it first in TestMain or main.
func RunRole(roles Roles) {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	go func() {
		// Stdin closes when the parent dies.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := roles.play(name); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (r Roles) play(name string) error {
	role, ok := r[name]
	if !ok {
		return fmt.Errorf("testenv: RunRole was given no role %q", name)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return role(ctx, os.Args[1:])
}

// Child is this program, running again as a process that can be killed.
type Child struct {
	t      TB
	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

// StartChild runs this program again in one of the roles given to [RunRole].
// Its output goes to t's log. It is killed when the test ends.
func StartChild(t TB, role string, args ...string) *Child {
	t.Helper()
	if os.Getenv(roleVariable) != "" {
		// Otherwise each child would run the tests and start children of its own.
		t.Fatalf("testenv: a child reached StartChild; call RunRole first in TestMain")
	}
	self, err := os.Executable()
	check(t, err, "find own executable")

	c := &Child{t: t, cmd: exec.CommandContext(context.Background(), self, args...), exited: make(chan struct{})}
	// The race detector would otherwise delay each clean exit by a second.
	c.cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	c.cmd.Stdout = io.MultiWriter(&c.output, newLogWriter(t, role+": "))
	c.cmd.Stderr = c.cmd.Stdout
	// A frozen child cannot see its stdin close, but the kernel hangs up on a
	// stopped process group that loses its parent.
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err = c.cmd.StdinPipe()
	check(t, err, "create lifeline")
	check(t, c.cmd.Start(), "start "+role)
	go func() {
		_ = c.cmd.Wait() // Wait reports the status
		close(c.exited)
	}()
	t.Cleanup(c.Kill)
	return c
}

// Kill ends the child with SIGKILL and waits for it to exit.
func (c *Child) Kill() {
	c.t.Helper()
	c.signal(syscall.SIGKILL)
	c.Wait()
}

// Terminate asks the child to stop, with SIGTERM. It does not wait.
func (c *Child) Terminate() { c.signal(syscall.SIGTERM) }

// Freeze suspends the child, with SIGSTOP.
func (c *Child) Freeze() { c.signal(syscall.SIGSTOP) }

// Thaw resumes a frozen child.
func (c *Child) Thaw() { c.signal(syscall.SIGCONT) }

// Wait waits for the child to exit, and returns its exit status, or -1 if a
// signal ended it. It fails the test after [Patience].
func (c *Child) Wait() int {
	c.t.Helper()
	select {
	case <-c.exited:
	case <-time.After(Patience):
		c.t.Fatalf("testenv: the child did not exit within %v", Patience)
	}
	return c.cmd.ProcessState.ExitCode()
}

// Exited is closed once the child has exited.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// PID returns the child's process id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Output returns what the child has written to stdout and stderr so far.
func (c *Child) Output() string { return c.output.String() }

func (c *Child) signal(sig syscall.Signal) {
	if err := c.cmd.Process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		check(c.t, err, "signal child")
	}
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
