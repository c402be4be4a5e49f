package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// format1Commit is the release whose stored state every later one must open.
const format1Commit = "409a662"

// release is a folder with this package's program, upgrade, and the CLI, postern.
type release string

var format1, current release

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "postern-upgrade")
	check(err)
	format1, current = release(filepath.Join(dir, "format1")), release(filepath.Join(dir, "current"))
	status := 1
	if out, err := build(dir); err != nil {
		fmt.Fprintf(os.Stderr, "cannot build the releases, which takes a git clone with its history: %v\n%s", err, out)
	} else {
		status = m.Run()
	}
	check(os.RemoveAll(dir))
	os.Exit(status)
}

func build(dir string) ([]byte, error) {
	// Building as this test was built finds the dependencies already compiled.
	var flags string
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = "-race"
	}
	script := exec.Command("bash", "-euo", "pipefail", "-c", `
		build() { go build $3 -buildvcs=false -ldflags=-w -o "$1/$2/" ./test/upgrade ./cmd/postern; }
		mkdir -p "$1/source/test/upgrade"
		git archive "$2" | tar -x -C "$1/source"
		cp test/upgrade/*.go "$1/source/test/upgrade"
		build "$1" current "$3"
		cd "$1/source"
		GOWORK=off build "$1" format1 "$3"`, "build", dir, format1Commit, flags)
	script.Dir = "../.."
	return script.CombinedOutput()
}

// cli runs a command that must succeed, and returns its output.
func (r release) cli(t *testing.T, url string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), filepath.Join(string(r), "postern"), args...)
	command.Env, command.Stderr = append(os.Environ(), "POSTERN_DATABASE_URL="+url, "GORACE=atexit_sleep_ms=0"), t.Output()
	out, err := command.Output()
	require.NoError(t, err, "postern %v\n%s", args, out)
	return string(out)
}

// process is a running service.
type process struct {
	t        *testing.T
	requests io.WriteCloser
	replies  *json.Decoder
	stop     func()
}

func (r release) start(t *testing.T, urls roles) *process {
	command := exec.Command(filepath.Join(string(r), "upgrade"))
	command.Env, command.Stderr = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), t.Output()
	requests, err := command.StdinPipe()
	require.NoError(t, err)
	replies, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	p := &process{t, requests, json.NewDecoder(replies), sync.OnceFunc(func() {
		require.NoError(t, requests.Close())
		require.NoError(t, command.Wait())
	})}
	t.Cleanup(p.stop)
	require.NoError(t, json.NewEncoder(requests).Encode(urls))
	return p
}

func (p *process) ask(r request) (reply string) {
	p.t.Helper()
	require.NoError(p.t, json.NewEncoder(p.requests).Encode(r))
	require.NoError(p.t, p.replies.Decode(&reply))
	return reply
}

func (p *process) expect(want string, r request) {
	p.t.Helper()
	require.Equal(p.t, want, p.ask(r))
}
