package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

func (a *app) reconcileCommand() *cobra.Command {
	var cfg reconcile.Config
	var every, pendingAfter, stuckAfter, lookback duration
	cmd := &cobra.Command{
		Use:   "reconcile",
		Short: "Check that nothing is stuck or missing; exit with 1 if something is",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			url, err := a.url()
			if err != nil {
				return err
			}
			// To the library, zero means the default.
			for name, value := range map[string]float64{"max-gaps": float64(cfg.MaxGaps), "max-duplicates": cfg.MaxDuplicates} {
				if value == 0 && cmd.Flags().Changed(name) {
					return usagef("--%s must be more than 0; leave it out for the default", name)
				}
			}
			cfg.Schema, cfg.Timeout, cfg.Logger = a.schema, a.timeout.Duration, a.logger(slog.LevelInfo)
			cfg.Every, cfg.PendingAfter, cfg.StuckAfter, cfg.Lookback = every.Duration, pendingAfter.Duration, stuckAfter.Duration, lookback.Duration
			r, err := reconcile.New(url, cfg)
			if err != nil {
				return usageError{err}
			}
			defer r.Close()
			if cfg.Every > 0 {
				return r.Run(cmd.Context())
			}
			report, err := r.Once(cmd.Context())
			if err != nil {
				return err
			}
			if err := a.report(report, func(p *page) { p.findings(report) }); err != nil || len(report.Findings) == 0 {
				return err
			}
			return errFindings
		},
	}
	flags := cmd.Flags()
	flags.Var(&every, "every", "keep running at this interval, taking turns with other instances")
	flags.Var(&pendingAfter, "pending-after", "how long an event or a command may be undelivered (default 5m)")
	flags.Var(&stuckAfter, "stuck-after", "how long a consumer or a read model may fall behind (default 5m)")
	flags.Var(&lookback, "lookback", "how far back to look for missing events and duplicates (default 24h)")
	flags.Int64Var(&cfg.MaxGaps, "max-gaps", 0, "the open gaps that a route may have (default 1000)")
	flags.Float64Var(&cfg.MaxDuplicates, "max-duplicates", 0, "the duplicates that a consumer may get per event (default 0.5)")
	cfg.ExpectProgress = map[string]time.Duration{}
	nonEmpty(flags, "expect-progress", "the longest that a consumer may finish nothing, as `NAME=DURATION`", func(text string) (err error) {
		name, quiet, _ := strings.Cut(text, "=")
		cfg.ExpectProgress[name], err = timetext.ParseDuration(quiet)
		return err
	})
	nonEmpty(flags, "missing-events", "a `file` with a query for business rows that must have an event; repeat it for several", func(path string) error {
		name, query, err := readQuery(path)
		cfg.MissingEvents = append(cfg.MissingEvents, reconcile.MissingEvents{Name: name, Query: query})
		return err
	})
	nonEmpty(flags, "read-model", "a `file` with a query for the versions that a read model has; repeat it for several", func(path string) error {
		name, query, err := readQuery(path)
		cfg.ReadModels = append(cfg.ReadModels, reconcile.ReadModel{Name: name, Query: query})
		return err
	})
	return cmd
}

// readQuery names a check after its file.
func readQuery(path string) (name, query string, err error) {
	data, err := os.ReadFile(path) //nolint:gosec // The operator names the file.
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), string(data), err
}

func (p *page) findings(report reconcile.Report) {
	for _, f := range report.Findings {
		p.finding(f)
	}
	p.section()
	p.linef("%s, %s.", counted(int64(len(report.Checks)), "check"), counted(int64(len(report.Findings)), "finding"))
}

func (p *page) finding(f ops.Finding) {
	p.section()
	p.linef("%s: %s", f.Check, f.Summary)
	p.field("  count", strings.TrimSpace(number(f.Count)+" "+f.Unit))
	p.field("  samples", strings.Join(f.Samples, ", "))
	p.field("  next step", f.NextStep)
}
