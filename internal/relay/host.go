package relay

import (
	"context"
	"log/slog"
	"sync"

	"github.com/postern/postern/internal/pg"
)

// Host is what a running relay lends to a transport that delivers to the relay's own
// database. It travels in the context of each call, so wrappers and hooks pass it on.
type Host struct {
	Pool   *pg.Pool
	Schema pg.Schema
	Logger *slog.Logger
	// Life ends with the relay's Run. It is for work that several calls share.
	Life context.Context
	// State is the transports' own, under keys of their own types.
	State sync.Map
}

type hostKey struct{}

// HostOf returns the host of a call to a transport, or nil if no relay made it.
func HostOf(ctx context.Context) *Host {
	host, _ := ctx.Value(hostKey{}).(*Host)
	return host
}

// lend returns ctx with the instance's host. Its pool connects only if it is used.
func (in *instance[M]) lend(ctx context.Context) (_ context.Context, takeBack func()) {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	host := &Host{Pool: in.db.Chores.Sibling(2), Schema: in.Schema, Logger: in.log, Life: life}
	return context.WithValue(ctx, hostKey{}, host), func() {
		end()
		host.Pool.Close()
	}
}
