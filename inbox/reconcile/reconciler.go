package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/turn"
	"github.com/postern/postern/ops"
)

const maxSamples = 5

// Reconciler checks one database.
type Reconciler struct {
	cfg    Config
	db     *bounded.DB
	client *ops.Client
	checks []check
}

type check struct {
	name string
	run  func(context.Context, *pass) ([]ops.Finding, error)
}

// pass is one run of the checks, and the reports that they share.
type pass struct {
	*Reconciler
	status  ops.Status
	trouble []ops.Trouble
}

// Report is the result of one run.
type Report struct {
	// Checks names the checks that ran.
	Checks []string `json:"checks"`
	// Findings is empty if all is well. A check that fails is a finding too.
	Findings []ops.Finding `json:"findings"`
}

// New returns a Reconciler, or an error that names the bad field. It connects
// when first used.
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func New[D pg.Database](database D, cfg Config) (*Reconciler, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("postern: reconcile.Config: %w", err)
	}
	client, err := ops.New(database, ops.Config{Schema: cfg.Schema, Timeout: cfg.Timeout})
	if err != nil {
		return nil, err
	}
	db, err := bounded.Open(database, cfg.Schema, cfg.Timeout)
	if err != nil {
		client.Close()
		return nil, fmt.Errorf("postern: reconcile: %w", err)
	}
	r := &Reconciler{cfg: cfg, db: db, client: client, checks: []check{
		{"stalled", stalls},
		{"pending_events", pendingEvents},
		{"failing_events", failingEvents},
		{"dead_events", deadEvents},
		{"unserved_route", unservedRoutes},
		{"open_gaps", openGaps},
		{"bloat", bloat},
		{"debezium_slot", debeziumSlots},
		{"stuck_consumer", stuckConsumers},
		{"excess_duplicates", excessDuplicates},
		{"version_gaps", versionGaps},
		{"reused_ids", reusedIDs},
		{"lost_messages", lostMessages},
		{"workflow_not_started", unstartedCommands},
		{"workflow_started_twice", doubledCommands},
	}}
	for _, m := range cfg.MissingEvents {
		r.checks = append(r.checks, check{m.checkName(), m.check})
	}
	for _, m := range cfg.ReadModels {
		r.checks = append(r.checks, check{"read_model:" + m.Name, m.check})
	}
	return r, nil
}

// Close closes the connections.
func (r *Reconciler) Close() {
	r.db.Close()
	r.client.Close()
}

// Once runs every check now. It stores the findings, unless its role or a
// standby may only read.
func (r *Reconciler) Once(ctx context.Context) (Report, error) {
	p, report := &pass{Reconciler: r}, Report{Findings: []ops.Finding{}}
	var err error
	if p.status, err = r.client.Status(ctx); err != nil {
		return report, err
	}
	if p.trouble, err = r.client.Trouble(ctx); err != nil {
		return report, err
	}
	runs := make([]ops.CheckRun, len(r.checks))
	for i, c := range r.checks {
		findings, err := c.run(ctx, p)
		if ctx.Err() != nil {
			return report, ctx.Err()
		}
		if err != nil {
			findings = append(findings, ops.Finding{
				Summary: "the check could not run: " + text.Storable(redact.Text(err), 1000), Count: 1,
				NextStep: "Mend the cause. If it timed out, give its query an index or the check more time.",
			})
		}
		runs[i] = ops.CheckRun{Name: c.name, Findings: []ops.Finding{}}
		for _, f := range findings {
			f.Check, f.Samples = c.name, append([]string{}, f.Samples[:min(len(f.Samples), maxSamples)]...)
			// A SQL_ASCII database may hold ids that are not UTF-8, and JSON cannot.
			for j, id := range f.Samples {
				f.Samples[j] = strings.ToValidUTF8(id, "?")
			}
			f.Summary, f.NextStep = strings.ToValidUTF8(f.Summary, "?"), strings.ToValidUTF8(f.NextStep, "?")
			runs[i].Findings = append(runs[i].Findings, f)
		}
		report.Checks, report.Findings = append(report.Checks, c.name), append(report.Findings, runs[i].Findings...)
	}
	if err := r.store(ctx, runs); err != nil {
		return report, fmt.Errorf("postern: reconcile: store the findings: %w", err)
	}
	return report, nil
}

func (r *Reconciler) store(ctx context.Context, runs []ops.CheckRun) error {
	checks := make([]outboxdb.Check, len(runs))
	for i, run := range runs {
		findings, err := json.Marshal(run.Findings)
		if err != nil {
			return err
		}
		checks[i] = outboxdb.Check{Name: run.Name, Findings: findings}
	}
	return r.remember(ctx, func(tx *bounded.Tx) error { return outboxdb.StoreChecks(tx, checks) })
}

// remember makes a change that a reader goes without.
func (r *Reconciler) remember(ctx context.Context, change func(*bounded.Tx) error) error {
	err := r.db.Retry(ctx, change)
	if state := pg.SQLState(err); state == "42501" || state == "25006" {
		return nil
	}
	return err
}

// Run runs the checks on a schedule and logs their findings, until ctx ends; then
// it returns nil. Instances that have the same checks take turns. It outlasts
// outages, and gives up only if the schema is missing or too old.
func (r *Reconciler) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	names := make([]string, len(r.checks))
	for i, c := range r.checks {
		names[i] = c.name
	}
	var fatal error
	turn.Job{
		InTx: r.db.InTx, Schema: r.db.Schema, Name: turn.Name("reconcile", names), Every: r.cfg.Every,
		Do: func(ctx context.Context) error {
			report, err := r.Once(ctx)
			for _, f := range report.Findings {
				r.cfg.Logger.WarnContext(ctx, "postern: reconciliation finding",
					"check", f.Check, "summary", f.Summary, "count", f.Count, "sample_ids", f.Samples, "next_step", f.NextStep)
			}
			return err
		},
		Failed: func(err error) {
			if errors.Is(err, pg.ErrOutdated) {
				fatal = fmt.Errorf("postern: reconcile: %w", err)
				stop()
				return
			}
			r.cfg.Logger.ErrorContext(ctx, "postern: reconciliation failed", "reason", redact.Text(err))
		},
	}.Run(ctx)
	return fatal
}

// command returns a command line that is safe to paste into a shell.
func (p *pass) command(words ...string) string { return "`" + p.client.Command(words...) + "`" }
