// Package adoption follows the README as a newcomer would, from an empty folder.
package adoption

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	owner      = "github.com/postern"
	modulePath = owner + "/postern"
	checkout   = "../.."
)

func TestREADMEWorksFromAModuleProxy(t *testing.T) {
	release, archive := pack(t)
	proxy := t.TempDir()
	versions := filepath.Join(proxy, modulePath, "@v")
	require.NoError(t, os.MkdirAll(versions, 0o700))
	for name, content := range map[string]string{
		"list":                    release.Version + "\n",
		release.Version + ".info": fmt.Sprintf(`{"Version": %q}`, release.Version),
		release.Version + ".mod":  read(t, filepath.Join(checkout, "go.mod")),
		release.Version + ".zip":  read(t, archive),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(versions, name), []byte(content), 0o600))
	}
	followREADME(t, "GOPROXY=file://"+proxy+","+goEnv(t, "GOPROXY"), "GONOSUMDB="+owner+","+goEnv(t, "GONOSUMDB"))
}

func TestREADMEWorksFromGit(t *testing.T) {
	release, archive := pack(t)
	repository := filepath.Join(t.TempDir(), "postern")
	require.NoError(t, zip.Unzip(repository, release, archive))
	// In a linked worktree .git is a file, which is packed, and leads to the real repository.
	run(t, repository, nil, `rm -f .git && git init -q && git add -A &&
		git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm release && git tag `+release.Version)
	followREADME(t, "GOPRIVATE="+owner, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
}

func followREADME(t *testing.T, env ...string) {
	section := regexp.MustCompile("(?s)## Deliver an event.*?```go\n(.*?)```.*?```sh\n(.*?)```").
		FindStringSubmatch(read(t, filepath.Join(checkout, "README.md")))
	require.NotNil(t, section, "the README has lost its program or its commands")
	dir, bin, database := t.TempDir(), t.TempDir(), testenv.Database(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(section[1]), 0o600))

	env = append(env, "POSTERN_DATABASE_URL="+database, "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"))
	// Building as this test was built finds the dependencies already compiled.
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		env = append(env, "GOFLAGS=-race "+goEnv(t, "GOFLAGS"))
	}
	require.Contains(t, run(t, dir, env, section[2]), `delivered QuoteAccepted {"total":120}`)
	require.Equal(t, "PUBLISHED", testenv.Value[string](t, database, "SELECT status FROM postern.outbox_event"))
}

// pack zips the checkout as a release that no cache has seen, and takes it out of
// the module cache afterwards.
func pack(t *testing.T) (release module.Version, archive string) {
	release = module.Version{Path: modulePath, Version: fmt.Sprint("v0.0.", time.Now().UnixMilli())}
	file, err := os.Create(filepath.Join(t.TempDir(), "module.zip"))
	require.NoError(t, err)
	require.NoError(t, zip.CreateFromDir(file, release, checkout))
	require.NoError(t, file.Close())

	cache := goEnv(t, "GOMODCACHE")
	t.Cleanup(func() {
		paths, _ := filepath.Glob(filepath.Join(cache, "cache/download", modulePath, "@v", release.Version+".*"))
		clones, _ := filepath.Glob(filepath.Join(cache, "cache/vcs/*.info"))
		for _, info := range clones {
			if strings.HasSuffix(read(t, info), modulePath) {
				paths = append(paths, info, strings.TrimSuffix(info, ".info"))
			}
		}
		for _, path := range append(paths, filepath.Join(cache, release.String())) {
			_ = filepath.WalkDir(path, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) })
			require.NoError(t, os.RemoveAll(path))
		}
	})
	return release, file.Name()
}

func run(t *testing.T, dir string, env []string, script string) string {
	command := exec.Command("bash", "-ec", script)
	command.Dir, command.Env = dir, append(os.Environ(), env...)
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func goEnv(t *testing.T, name string) string {
	return strings.TrimSpace(run(t, ".", nil, "go env "+name))
}

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}
