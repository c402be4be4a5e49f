//go:build unix

package throwaway

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// script runs a server until its standard input closes, as the kernel sees to when this
// process dies. The server listens only on a socket in a private folder, which is in /tmp
// because a socket's path must be short. Its first line of output is that folder.
const script = `
dir=$(mktemp -d /tmp/postern-test.XXXXXXXX) || exit
trap '"$1/pg_ctl" stop -D "$dir/data" -m immediate >/dev/null 2>&1; rm -rf "$dir"' EXIT
trap 'exit' PIPE TERM HUP
if ! { "$1/initdb" -D "$dir/data" --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C &&
	"$1/pg_ctl" start -D "$dir/data" -w -o "-h '' -k $dir -p 5432 -c fsync=off -c max_connections=500"; } >"$dir/log" 2>&1 </dev/null; then
	echo failed
	tail -n 20 "$dir/log"
	exit
fi
echo "$dir"
read -r _`

// lifeline is never closed, and is kept from the garbage collector, which would close it.
var lifeline io.WriteCloser //nolint:unused // Holding it is its use.

func start(bin string) (url string, err error) {
	guard := exec.CommandContext(context.Background(), "/bin/sh", "-c", script, "sh", bin) //nolint:gosec // bin is an argument, from the user's PATH
	// On macOS the server refuses to start without a locale. The user's PG variables are for another server.
	guard.Dir, guard.Env = "/", []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	if os.Geteuid() == 0 {
		if guard.SysProcAttr.Credential, err = nobody(); err != nil {
			return "", fmt.Errorf("PostgreSQL does not run as root, and there is no other user: %w", err)
		}
	}
	if lifeline, err = guard.StdinPipe(); err != nil {
		return "", err
	}
	out, err := guard.StdoutPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return "", fmt.Errorf("start PostgreSQL from %s: %w", bin, err)
	}
	lines := bufio.NewReader(out)
	dir, _ := lines.ReadString('\n')
	if dir = strings.TrimSpace(dir); !strings.HasPrefix(dir, "/") {
		log, _ := io.ReadAll(lines)
		_ = guard.Wait() // The log says more.
		return "", fmt.Errorf("PostgreSQL from %s did not start:\n%s", bin, log)
	}
	return "postgres:///postgres?host=" + dir + "&port=5432&user=postgres&sslmode=disable", nil
}

func nobody() (*syscall.Credential, error) {
	u, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(u.Uid) // On Unix both are numbers.
	gid, _ := strconv.Atoi(u.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}
