package adoption

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	root     = "github.com/postern/postern"
	checkout = "../.."
)

// shell runs scripts in a folder.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// in returns a shell in an empty folder, for a test of its own.
func (s shell) in(t *testing.T) shell { return shell{t, t.TempDir(), s.env} }

// copy is in, with the folder's files.
func (s shell) copy(t *testing.T) shell {
	copied := s.in(t)
	require.NoError(t, os.CopyFS(copied.dir, os.DirFS(s.dir)))
	return copied
}

func (s shell) with(env ...string) shell { return shell{s.t, s.dir, slices.Concat(s.env, env)} }

// try returns what a script printed; an error holds its standard error.
func (s shell) try(script string) (string, error) {
	var stderr strings.Builder
	command := exec.CommandContext(s.t.Context(), "bash", "-eo", "pipefail", "-c", script)
	command.Dir, command.Env, command.Stderr = s.dir, append(os.Environ(), s.env...), &stderr
	out, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%w\n%s%s", err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (s shell) run(script string) string {
	s.t.Helper()
	out, err := s.try(script)
	require.NoError(s.t, err, script)
	return out
}

func (s shell) words(script string) []string {
	s.t.Helper()
	return strings.Fields(s.run(script))
}

func (s shell) write(file, content string) {
	file = filepath.Join(s.dir, file)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(s.t, os.WriteFile(file, []byte(content), 0o600))
}

// importing starts a module that imports packages.
func (s shell) importing(packages ...string) {
	s.write("shop.go", "package shop\n\nimport _ \""+strings.Join(packages, "\"\nimport _ \"")+"\"\n")
	s.run("go mod init example.com/shop")
}

// newRepository returns a shell in an empty git repository.
func newRepository(t *testing.T) shell {
	s := shell{t, t.TempDir(), []string{"GOSUMDB=off", "GIT_CONFIG_GLOBAL=/dev/null"}}
	s.run(`git init -q -b main && git config user.name test && git config user.email test@example.com`)
	return s
}

// publish returns a copy of the checkout, with its history and its uncommitted
// changes, as it would be published.
func publish(t *testing.T) shell {
	source, err := filepath.Abs(checkout)
	require.NoError(t, err)
	repository := newRepository(t)
	repository.with("SOURCE=" + source).run(`
		git fetch -q --no-tags "$SOURCE" HEAD
		git reset -q FETCH_HEAD
		git --work-tree="$SOURCE" add -A
		git commit -q --allow-empty -m "The working tree"
		git reset -q --hard
		scripts/pin`)
	return repository
}

// newUser returns a shell whose module cache, which it also names, has nothing of Postern's.
// It compiles with the Makefile's CHECK_ENV, so as to find the dependencies that `make lint`
// has compiled. Paths are trimmed, so the build cache serves every such user.
func newUser(t *testing.T, env ...string) (user shell, cache string) {
	cache = t.TempDir()
	shell{t, checkout, []string{"CACHE=" + cache}}.run(`scripts/modcache "$CACHE"`)
	const flags = "GOFLAGS=-modcacherw -trimpath -buildvcs=false -ldflags=-w '-gcflags=all=-N -l -dwarf=false'"
	return shell{t, t.TempDir(), append(env, "GOMODCACHE="+cache, flags, "CGO_ENABLED=0", "GOWORK=off", "GOSUMDB=off")}, cache
}

// gitUser gets Postern from a repository, and the rest from the real module cache,
// or else from the usual proxy.
func gitUser(t *testing.T, repository shell) (user shell, cache string) {
	return newUser(t, repository.run(`echo "GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"`),
		"GONOPROXY="+root, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+repository.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+root)
}
