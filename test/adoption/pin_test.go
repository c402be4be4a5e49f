package adoption

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pinned returns a repository in which module app imports lib, and lib the root.
// Their go.mod files start without saying so.
func pinned(t *testing.T) shell {
	repository := newRepository(t)
	for _, name := range []string{"scripts/pin", "scripts/modcache"} {
		script, err := os.ReadFile(filepath.Join(checkout, name))
		require.NoError(t, err)
		repository.write(name, string(script))
	}
	for file, content := range map[string]string{
		"go.mod":         "module " + root + "\n\ngo 1.26.0\n",
		"core/core.go":   "package core\n",
		"extra/extra.go": "package extra\n",
		"lib/go.mod":     "module " + root + "/lib\n\ngo 1.26.0\n",
		"lib/lib.go":     "package lib\n\nimport _ \"" + root + "/core\"\n",
		"app/go.mod":     "module " + root + "/app\n\ngo 1.26.0\n",
		"app/main.go":    "package main\n\nimport _ \"" + root + "/lib\"\n\nfunc main() {}\n",
	} {
		repository.write(file, content)
	}
	repository.run("chmod +x scripts/* && git add -A && git commit -qm Start && scripts/pin")
	return repository
}

func TestPinsGoStaleWithTheFilesThatTheyName(t *testing.T) {
	t.Parallel()
	start := pinned(t)
	for name, test := range map[string]struct {
		change string
		stale  bool
	}{
		"docs":             {`echo words > lib/README.md`, false},
		"an unused module": {`echo "// more" >> app/main.go`, false},
		"the root":         {`echo "// more" >> core/core.go`, true},
		"a nested module":  {`echo "// more" >> lib/lib.go`, true},
		"a lost checksum":  {`: > app/go.sum`, true},
		"a rebase":         {`git rebase -q --root --force-rebase --exec 'git commit -q --amend -m Reworded'`, true},
		"a new module":     {`cd extra && go mod init ` + root + `/extra && go work use . && cd ..`, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			repository := start.copy(t)
			head := repository.run(test.change + "; git add -A; git commit -q --allow-empty -m Change; git rev-parse HEAD")

			_, err := repository.try("scripts/pin --check")
			assert.Equal(t, head, repository.run("git rev-parse HEAD && git status --porcelain"), "a check changes nothing")
			if !test.stale {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, "Run scripts/pin")
			repository.run("scripts/pin && scripts/pin --check")
			repository.with("GOPROXY=off", "GIT_ALLOW_PROTOCOL=none").run("go list -m all && go vet work")
			user, _ := gitUser(t, repository)
			user.run("go run " + root + "/app@" + repository.run("git rev-parse HEAD"))
		})
	}
}

func TestPinLeavesTheBranchAloneWhenItFails(t *testing.T) {
	t.Parallel()
	start := pinned(t)
	for want, change := range map[string]string{
		"commit your changes": `echo "// more" >> core/core.go`,
		"in a circle":         `echo 'import _ "` + root + `/lib"' >> extra/extra.go; git commit -qam Change`,
		"cannot tidy app":     `echo "// more" >> core/core.go; echo 'import _ "` + root + `/missing"' > app/x; sed -i '1r app/x' app/main.go; git commit -qam Change`,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			repository := start.copy(t)
			const state = "git rev-parse HEAD && git status --porcelain"
			before := repository.run(change + "; " + state)
			_, err := repository.try("scripts/pin")
			assert.ErrorContains(t, err, want)
			assert.Equal(t, before, repository.run(state))
		})
	}
}

func TestUnpublishedCommitsStayOutOfTheRealCache(t *testing.T) {
	t.Parallel()
	usual := t.TempDir()
	cache := shell{t: t, dir: usual}
	for _, folder := range []string{"", "cache/download/"} {
		for _, module := range []string{root + "@v0.0.1", root + "/lib@v0.0.1", root + "-other@v1.0.0", "example.com/other@v1.0.0"} {
			cache.write(folder+module+"/go.mod", "")
		}
	}
	private := t.TempDir()
	shell{t, checkout, []string{"GOMODCACHE=" + usual, "PRIVATE=" + private}}.run(`scripts/modcache "$PRIVATE"`)
	assert.ElementsMatch(t, []string{"./example.com", "./" + root + "-other@v1.0.0", "./cache/download/example.com", "./cache/download/" + root + "-other@v1.0.0"},
		shell{t: t, dir: private}.words("find . ! -type d"))
}
