//go:build !unix

package throwaway

import "fmt"

func start(string) (string, error) {
	return "", fmt.Errorf("set %s to a server's URL; one is started for you only on Linux, macOS and other Unix systems", Variable)
}
