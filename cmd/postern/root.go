package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/ops"
)

// app is one run of the program: its surroundings and its global flags.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string

	databaseURL, schema string
	json, yes           bool
	timeout             duration
	// started is set once cobra has accepted the command line.
	started bool
}

// usageError is a mistake in how the program was called.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errFindings ends a command whose report has said what is wrong.
var errFindings = errors.New("findings")

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "postern",
		Short:         "A transactional outbox and inbox on PostgreSQL",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			a.started = true
			a.schema = cmp.Or(a.schema, a.getenv("POSTERN_SCHEMA"))
			if _, err := pg.ParseSchema(a.schema); err != nil {
				return usageError{err}
			}
			return nil
		},
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.databaseURL, "database-url", "", "the database's `URL` (default $POSTERN_DATABASE_URL)")
	flags.StringVar(&a.schema, "schema", "", "the schema that holds Postern's tables (default $POSTERN_SCHEMA, or postern)")
	flags.BoolVar(&a.json, "json", false, "print reports and logs as JSON")
	flags.Var(&a.timeout, "statement-timeout", "the time limit of each report, check or batch (default 30s)")

	root.AddCommand(
		a.migrateCommand(), a.relayCommand(), a.statusCommand(), a.traceCommand(), a.reconcileCommand(),
		a.retentionCommand(), a.eraseCommand(), a.routeCommand(), a.operationsCommand(), a.debeziumCommand(), a.dashboardCommand(),
		a.inboxCommand(),
		group("workflow", "Inspect and repair workflow commands", a.eventCommands(ops.Workflow)...),
		group("outbox", "The same as the commands without this word", a.eventCommands(ops.Outbox)...),
	)
	root.AddCommand(a.eventCommands("")...)
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		names := make([]string, len(commands))
		for i, c := range commands {
			names[i] = c.Name()
		}
		return usagef("%s needs a command: %s", name, strings.Join(names, ", "))
	}}
	cmd.AddCommand(commands...)
	return cmd
}

// connectionText matches what cobra may quote of a misplaced URL or connection string.
var connectionText = regexp.MustCompile(`(?i)(://|password\s*=).*`)

// run returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	var refusal error
	checkHelp(root, &refusal)
	cmd, err := root.ExecuteContextC(ctx)
	if err = cmp.Or(err, refusal); err == nil {
		return 0
	}
	if errors.Is(err, errFindings) {
		return 1
	}
	message := ops.Message(err)
	if !a.started {
		message = connectionText.ReplaceAllString(message, "$1...")
	}
	fmt.Fprintln(a.stderr, "postern:", printable(strings.Join(strings.Fields(message), " ")))
	if _, misused := errors.AsType[usageError](err); misused || !a.started || errors.Is(err, ops.ErrInvalid) {
		fmt.Fprintf(a.stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// url returns the database's URL, once it is known to be readable.
func (a *app) url() (string, error) {
	url := cmp.Or(a.databaseURL, a.getenv("POSTERN_DATABASE_URL"))
	if url == "" {
		return "", usagef("name the database with --database-url or POSTERN_DATABASE_URL")
	}
	if _, err := pg.NewConfig(url); err != nil {
		return "", usageError{err}
	}
	return url, nil
}

// refuseTimeout is for a command that --statement-timeout would not limit.
func (a *app) refuseTimeout(because string) error {
	if a.timeout.Duration == 0 {
		return nil
	}
	return usagef("--statement-timeout belongs to reports, checks and repairs; %s", because)
}

func (a *app) client(url, name string) (*ops.Client, error) {
	c, err := ops.New(url, ops.Config{Schema: a.schema, Name: name, Timeout: a.timeout.Duration})
	if err != nil {
		return nil, usageError{err}
	}
	return c, nil
}

// withClient makes a command's RunE of a function that works on the database.
func (a *app) withClient(fn func(ctx context.Context, c *ops.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		url, err := a.url()
		if err != nil {
			return err
		}
		c, err := a.client(url, "")
		if err != nil {
			return err
		}
		defer c.Close()
		return fn(cmd.Context(), c, args)
	}
}
