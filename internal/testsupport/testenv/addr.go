package testenv

import (
	"context"
	"net"
)

// FreeAddr returns a loopback host:port on which nothing listens.
func FreeAddr(t TB) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	check(t, err, "find a free port")
	defer listener.Close()
	return listener.Addr().String()
}
