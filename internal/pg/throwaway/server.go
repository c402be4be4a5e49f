package throwaway

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// Server returns the URL in [Variable], or else that of a server made with the initdb on
// the PATH. The process shares that one, which is removed when the process ends, however it does.
func Server() (url string, err error) {
	if url = os.Getenv(Variable); url != "" {
		return url, nil
	}
	return private()
}

var private = sync.OnceValues(func() (string, error) {
	initdb, err := exec.LookPath("initdb")
	if err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
	}
	if err != nil {
		return "", fmt.Errorf("no PostgreSQL: set %s to a server's URL, or put the folder that has initdb on the PATH, "+
			"such as /usr/lib/postgresql/17/bin or $(brew --prefix postgresql@17)/bin", Variable)
	}
	return start(filepath.Dir(initdb))
})
