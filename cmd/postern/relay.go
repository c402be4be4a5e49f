package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/timetext"
)

const relayHelp = `Deliver enqueued events until interrupted. Run as many instances as you like.

A route's URL is one of:

  local:NAME                        the consumer of that name, in this database
  kafka://host:9092,other:9092      ?tls=true&sasl=scram-sha-512 with user:password@
  debezium+kafka://host:9092        the same, for a route that may be handed to Debezium
  amqp://host/vhost                 or amqps://; with user:password@
  https://host/path                 a webhook; #secret=whsec_... signs it
  redis://host:6379/0               or rediss://; cache invalidation
  camunda+https://host/engine-rest  or camunda+http://; workflow commands

Any of them takes limits after "#", for the route and for each lane, which is a
topic and tenant: #rate=100&concurrency=4&lane-rate=600/m&lane-concurrency=2

${NAME} in a URL is read from the environment. Routes may also be given in
POSTERN_ROUTES, with spaces between.`

// relayOptions are the relay command's flags.
type relayOptions struct {
	routes, renames  []string
	listen           string
	config           core.RelayConfig
	retry            core.RetryPolicy
	timeout          duration
	outbox, workflow period
	level            slog.Level
}

func (a *app) relayCommand() *cobra.Command {
	var o relayOptions
	cmd := &cobra.Command{
		Use:     "relay --route NAME=URL ...",
		Short:   "Deliver enqueued events",
		Long:    relayHelp,
		Example: "  postern relay --route quotes=kafka://broker:9092 --route 'mail=amqp://app:${AMQP_PASSWORD}@rabbit/'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			url, err := a.url()
			if err == nil && o.listen == "" {
				err = a.refuseTimeout("a relay without --listen makes none; for its calls to a broker, use --publish-timeout")
			}
			if err != nil {
				return err
			}
			config := o.config
			config.Schema, config.Logger = a.schema, a.logger(o.level)
			config.Retention.Outbox, config.Retention.Workflow = o.outbox.Duration, o.workflow.Duration
			destinations := destinations{app: a, databaseURL: url, logger: config.Logger}
			defer destinations.close()
			if config.Routes, err = o.openRoutes(&destinations); err != nil {
				return usageError{err}
			}
			if o.listen != "" {
				return a.runMonitored(cmd.Context(), o.listen, url, config)
			}
			relay, err := core.NewRelay(url, config)
			if err != nil {
				return usageError{err}
			}
			config.Logger.Info("postern: relay starting", "routes", len(config.Routes))
			return relay.Run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.routes, "route", nil, "a route to serve, as `NAME=URL`; repeat it for several")
	flags.StringArrayVar(&o.renames, "formerly", nil, "a renamed route, as `NAME=OLD`; it takes over the old name's events, in order")
	flags.StringVar(&o.config.Name, "name", "", "this instance's name in logs and in status (default the host's)")
	flags.StringVar(&o.listen, "listen", "", "serve /metrics, /readyz and /livez on this `address`, such as 127.0.0.1:9464")
	flags.IntVar(&o.retry.MaxAttempts, "max-attempts", 0, "the failures that make an event dead (default no limit)")
	nonEmpty(flags, "backoff", "a `list` of the waits between attempts (default 5s,15s,1m,5m,15m,1h)", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			wait, err := timetext.ParseDuration(text)
			if err != nil {
				return err
			}
			o.retry.Backoff = append(o.retry.Backoff, wait)
		}
		return nil
	})
	flags.Var(&o.timeout, "publish-timeout", "the deadline of each call to a broker or webhook (default 30s)")
	flags.IntVar(&o.config.MaxBufferBytes, "max-buffer-bytes", 0, "the most `bytes` of messages to hold in memory (default 64 MiB)")
	flags.Var(&o.outbox, "retain-outbox", "how long to keep published events (default 30d)")
	flags.Var(&o.workflow, "retain-workflow", "how long to remember finished commands (default 60d)")
	flags.BoolVar(&o.config.Retention.Disabled, "no-retention", false, "delete nothing")
	flags.TextVar(&o.level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	return cmd
}

// openRoutes returns errors that quote no part of a URL.
func (o *relayOptions) openRoutes(d *destinations) ([]core.Route, error) {
	specs := o.routes
	if len(specs) == 0 {
		specs = strings.Fields(d.app.getenv("POSTERN_ROUTES"))
	}
	if len(specs) == 0 {
		return nil, errors.New("name a route to serve, as in --route quotes=kafka://localhost:9092")
	}
	routes, timed := make([]core.Route, len(specs)), false
	for i, spec := range specs {
		name, template, found := strings.Cut(spec, "=")
		if name = strings.TrimSpace(name); !found || name == "" || strings.Contains(name, "://") {
			return nil, fmt.Errorf("route number %d is not of the form NAME=URL", i+1)
		}
		route, err := d.open(name, template)
		if err != nil {
			return nil, fmt.Errorf("route %q: %w", name, err)
		}
		if route.Timeout == 0 {
			route.Timeout, timed = o.timeout.Duration, true
		}
		if route.Retry.MaxAttempts = o.retry.MaxAttempts; o.retry.Backoff != nil {
			route.Retry.Backoff = o.retry.Backoff
		}
		routes[i] = route
	}
	if o.timeout.Duration != 0 && !timed {
		return nil, errors.New("--publish-timeout belongs to a relay with other routes: debezium+ and camunda+ routes have deadlines of their own")
	}
	for _, rename := range o.renames {
		name, former, _ := strings.Cut(rename, "=")
		name, former = strings.TrimSpace(name), strings.TrimSpace(former)
		i := slices.IndexFunc(routes, func(r core.Route) bool { return r.Name == name })
		if i < 0 || former == "" || routes[i].Formerly != "" {
			return nil, fmt.Errorf("--formerly %q is not of the form NAME=OLD, once for a route that this relay serves", rename)
		}
		routes[i].Formerly = former
	}
	return routes, nil
}
