//go:build unix

package throwaway_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg/throwaway"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunRole(testenv.Roles{"server": func(ctx context.Context, args []string) error {
		_, _ = os.Unsetenv(throwaway.Variable), os.Setenv("PATH", args[0])
		url, err := throwaway.Server()
		if err == nil {
			fmt.Println(url)
			<-ctx.Done()
		}
		return err
	}, "template": func(ctx context.Context, args []string) error {
		name, err := throwaway.Template(args[0], func(string) error { return nil })
		if err == nil {
			fmt.Println(name)
			<-ctx.Done()
		}
		return err
	}})
	os.Exit(m.Run())
}

func TestAServerFromInitdbGoesWithItsProcess(t *testing.T) {
	t.Parallel()
	bin := testenv.Value[string](t, testenv.PostgresURL(t), "SELECT setting FROM pg_config WHERE name = 'BINDIR'")
	link := t.TempDir() // as Homebrew's bin has
	require.NoError(t, os.Symlink(filepath.Join(bin, "initdb"), filepath.Join(link, "initdb")))
	child := testenv.StartChild(t, "server", link+":/usr/bin:/bin")
	testenv.Eventually(t, "a URL", func() bool { return strings.Contains(child.Output(), "\n") })
	url := strings.TrimSpace(child.Output())
	require.Empty(t, testenv.Value[string](t, url, "SHOW listen_addresses"))

	dir := regexp.MustCompile(`host=([^&]+)`).FindStringSubmatch(url)[1]
	child.Kill()
	testenv.Eventually(t, "its folder to go", func() bool { _, err := os.Stat(dir); return os.IsNotExist(err) })
}

func TestATemplateGoesWithItsProcess(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	child := testenv.StartChild(t, "template", url+"&client_connection_check_interval=1&lock_timeout=1000")
	testenv.Eventually(t, "a name", func() bool { return strings.Contains(child.Output(), "\n") })
	name := strings.TrimSpace(child.Output())
	_, drop, err := throwaway.Copy(url, name, "")
	require.NoError(t, err)
	require.NoError(t, drop())

	child.Kill()
	testenv.Eventually(t, "it to go", func() bool {
		return !testenv.Value[bool](t, url, "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", name)
	})
	_, err = throwaway.Template(testenv.ViaPgBouncer(t, url), nil)
	require.ErrorIs(t, err, throwaway.ErrPooled)
}

func TestWithoutAServerTheErrorSaysWhatToDo(t *testing.T) {
	t.Parallel()
	child := testenv.StartChild(t, "server", t.TempDir())
	require.Equal(t, 1, child.Wait())
	require.Contains(t, child.Output(), "set "+throwaway.Variable)
}

func TestDatabaseTakesEachFormOfAddress(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	c, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	for _, server := range []string{
		url + "\r\n",
		strings.Replace(url, "?", "?dbname="+c.Database+"&", 1),
		fmt.Sprintf("host=%s port=%d user=%s password='%s' dbname=%s", c.Host, c.Port, c.User, c.Password, c.Database),
	} {
		database, drop, err := throwaway.Database(server, "")
		require.NoError(t, err)
		name := testenv.Value[string](t, database, "SELECT current_database()::text")
		require.Regexp(t, "^test_", name)
		require.NoError(t, drop())
		require.Zero(t, testenv.Value[int](t, url, "SELECT count(*) FROM pg_database WHERE datname = $1", name))
	}
}
