// Package adoption installs and imports Postern as a newcomer would, from an empty folder.
package adoption

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// heavy is what no user's module graph holds unless they asked for it.
var heavy = regexp.MustCompile(`(?i)franz-go|sarama|amqp|watermill|redis|gorm|prometheus|otel/sdk|cobra|chromedp|cloudevents|toxiproxy|goldmark`)

// importable lists the modules that a user can import, and what of heavy each may bring.
var importable = map[string][]string{
	".":                    nil,
	"cache":                {"redis"},
	"core/gormtx":          {"gorm"},
	"ops/telemetry":        {"otel/sdk", "prometheus"},
	"transports/debezium":  {"franz-go"},
	"transports/kafka":     {"franz-go"},
	"transports/rabbitmq":  {"amqp"},
	"transports/watermill": {"watermill", "prometheus"}, // which Watermill itself requires
}

func TestPublishedTree(t *testing.T) {
	t.Parallel()
	repository := publish(t)
	adopt := func(t *testing.T, user shell) {
		t.Run("README", func(t *testing.T) { followREADME(t, user.in(t)) })
		t.Run("Service", func(t *testing.T) { serviceIsLight(t, user.in(t)) })
		for module := range importable {
			t.Run("Import/"+path.Base(path.Join(root, module)), func(t *testing.T) { importModule(t, user.in(t), module) })
		}
	}
	user, cache := gitUser(t, repository)
	t.Run("FromGit", func(t *testing.T) { adopt(t, user) })
	t.Run("FromZips", func(t *testing.T) {
		// What go made of the repository is what a proxy serves.
		user, _ := newUser(t, "GOPROXY=file://"+cache+"/cache/download", "GONOPROXY=none")
		adopt(t, user)
	})
	t.Run("EachModuleStandsAlone", func(t *testing.T) {
		// The go.sum files suffice.
		for module := range importable {
			shell{t, filepath.Join(repository.dir, module), user.env}.run("go list -test -deps ./...")
		}
		shell{t, filepath.Join(repository.dir, "cmd/postern"), user.env}.run("go build -o /dev/null .")
	})
	t.Run("UpgradeFromOneModule", func(t *testing.T) { upgrade(t, user.in(t)) })
}

func TestEveryPublicPackageIsInAnImportableModule(t *testing.T) {
	t.Parallel()
	var modules []string
	for _, line := range (shell{t: t, dir: checkout}).words(`go list -f '{{if .GoFiles}}{{.Module.Path}}{{end}}' work | sort -u`) {
		module := path.Clean("." + strings.TrimPrefix(line, root))
		if !regexp.MustCompile(`^(bench|cmd|examples|internal|test)\b`).MatchString(module) {
			modules = append(modules, module)
		}
	}
	for _, module := range modules {
		assert.Contains(t, importable, module)
	}
	assert.Len(t, modules, len(importable))
}

func followREADME(t *testing.T, user shell) {
	readme, err := os.ReadFile(filepath.Join(checkout, "README.md"))
	require.NoError(t, err)
	section := regexp.MustCompile("(?s)## A first service.*?```go\n(.*?)```.*?```sh\n(.*?)```").FindSubmatch(readme)
	require.NotNil(t, section, "the README has lost its program or its commands")
	onFreePort := strings.NewReplacer("localhost:8080", testenv.FreeAddr(t))
	user.write("main.go", onFreePort.Replace(string(section[1])))

	bin, database := t.TempDir(), testenv.Database(t)
	user = user.with("POSTERN_DATABASE_URL="+database, "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"))
	out := user.run("exec 2>&1\ntrap 'kill $(jobs -p); wait' EXIT\n" + onFreePort.Replace(string(section[2])) +
		"for _ in $(seq 300); do postern inbox list --status processed | grep QuoteAccepted && break; sleep 0.1; done")
	require.Contains(t, out, `ordering "Q-1"`)
	require.Equal(t, "PUBLISHED", testenv.Value[string](t, database, "SELECT status FROM postern.outbox_event"))
}

func serviceIsLight(t *testing.T, user shell) {
	user.importing(root+"/core", root+"/inbox", root+"/migrations")
	graph := user.words("go mod tidy && go list -m -f '{{.Path}}' all")
	assert.LessOrEqual(t, len(graph), 40, "%v", graph)
	assert.NotRegexp(t, heavy, strings.Join(graph, " "))
}

func importModule(t *testing.T, user shell, module string) {
	packages := shell{t: t, dir: filepath.Join(checkout, module)}.words(`go list ./... | grep -v /internal/`)
	user.importing(packages...)
	user.run("go mod tidy && go build")

	graph := user.words("go list -m -f '{{.Path}}' all")
	t.Log(len(graph), "modules")
	for _, dependency := range graph {
		asked := slices.ContainsFunc(importable[module], func(name string) bool { return strings.Contains(dependency, name) })
		assert.False(t, heavy.MatchString(dependency) && !asked, "%s is in the graph", dependency)
	}
	assert.NotRegexp(t, "testsupport|testify", user.run("go list -deps"))

	// Its tests compile on these oldest versions too. Here, that reuses the build above.
	user.run("go vet -mod=mod " + path.Join(root, module) + "/...")
}

// upgrade moves a service from format 1, whose one module held every package.
func upgrade(t *testing.T, user shell) {
	const format1 = "409a662"
	user.importing(root+"/core", root+"/cache", root+"/core/gormtx", root+"/ops/telemetry",
		root+"/transports/debezium", root+"/transports/kafka", root+"/transports/rabbitmq", root+"/transports/watermill")
	user.run("go get " + root + "@" + format1 + " && go mod tidy")
	require.Contains(t, user.run("go list -m "+root), format1)

	user.run("go get " + root + "@latest && go mod tidy && go list -deps")
	assert.NotContains(t, user.run("go list -m "+root), format1)
	assert.Equal(t, root+"/transports/kafka", user.run("go list -f '{{.Module.Path}}' "+root+"/transports/kafka"))
}
