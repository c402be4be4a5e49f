package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

func (a *app) dashboardCommand() *cobra.Command {
	var address string
	var readOnly bool
	var access dashboard.Access
	var also []string
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the dashboard on this machine",
		Long:  "Serve the dashboard on loopback until interrupted, at a URL that holds a new random token.",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			access.Actor, access.Repair = a.actor(access.Actor), !readOnly
			others, closeOthers, err := a.otherClients(also)
			defer closeOthers()
			if err != nil {
				return err
			}
			listener, err := listenOnLoopback(ctx, address)
			if err != nil {
				return err
			}
			defer listener.Close()
			// A wrong URL or a missing schema is better said here than on a page.
			if _, err := c.Operations(ctx, 1); err != nil {
				return err
			}
			token, logger := rand.Text(), a.logger(slog.LevelInfo)
			handler, err := dashboard.New(dashboard.Config{Client: c, Others: others, Logger: logger, Authorize: byToken(token, access)})
			if err != nil {
				return err
			}
			url := "http://" + listener.Addr().String() + "/" + token + "/"
			if err := a.report(map[string]string{"url": url}, func(p *page) { p.linef("The dashboard is at %s", url) }); err != nil {
				return err
			}
			return serve(ctx, listener, handler, logger)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&address, "listen", "127.0.0.1:0", "the loopback `address` to listen on; port 0 picks a free one")
	flags.BoolVar(&readOnly, "read-only", false, "allow no repairs")
	flags.BoolVar(&access.Payloads, "payloads", false, "show payloads and headers")
	actorFlag(flags, &access.Actor)
	alsoFlag(flags, &also)
	return cmd
}

// byToken wants the token as the first part of the path. A cookie would also go
// to every other server on this host, whatever its port.
func byToken(token string, access dashboard.Access) func(*http.Request) (dashboard.Access, error) {
	return func(r *http.Request) (dashboard.Access, error) {
		given, _, found := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		if !found || subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			return dashboard.Access{}, errors.New("wrong token")
		}
		return access, nil
	}
}

// listenOnLoopback refuses other addresses, where the token would travel unencrypted.
func listenOnLoopback(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if host == "" || strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return nil, usagef("--listen takes a loopback address, such as 127.0.0.1:8080; from another machine, forward the port with ssh -L")
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}
