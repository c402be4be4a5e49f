package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/migrations"
)

func (a *app) migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create or upgrade Postern's tables",
		Long:  "Create or upgrade Postern's tables. It is safe to run again, and from many processes at once.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			url, err := a.url()
			if err := cmp.Or(a.refuseTimeout("each migration limits its own waits"), err); err != nil {
				return err
			}
			applied, err := migrations.Up(cmd.Context(), url, a.schema)
			if err != nil {
				return err
			}
			return a.report(map[string][]string{"applied": append([]string{}, applied...)}, func(p *page) {
				for _, name := range applied {
					p.linef("Applied %s", name)
				}
				p.linef("The schema is up to date.")
			})
		},
	}
	cmd.AddCommand(a.sqlCommand(), a.grantsCommand())
	return cmd
}

func (a *app) sqlCommand() *cobra.Command {
	var after int
	var dir string
	cmd := &cobra.Command{
		Use:   "sql",
		Short: "Print the migrations as plain SQL, for your own migration tool",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			scripts, err := migrations.Scripts(a.schema)
			if err != nil {
				return err
			}
			scripts = slices.DeleteFunc(scripts, func(s migrations.Script) bool { return s.Version <= after })
			if dir != "" {
				return a.writeScripts(dir, scripts)
			}
			var sql strings.Builder
			for _, script := range scripts {
				body := script.SQL
				if !script.OutsideTransaction {
					body = "BEGIN;\n" + body + "COMMIT;\n"
				}
				fmt.Fprintf(&sql, "-- %s\n%s\n", script.Name, body)
			}
			return a.printSQL(sql.String())
		},
	}
	cmd.Flags().IntVar(&after, "after", 0, "leave out the migrations up to this `version`")
	cmd.Flags().StringVar(&dir, "dir", "", "write one file per migration into this `directory`, without BEGIN and COMMIT")
	return cmd
}

func (a *app) writeScripts(dir string, scripts []migrations.Script) error {
	if err := os.MkdirAll(dir, 0o755); err != nil { //nolint:gosec // They are for a repository.
		return err
	}
	files := make([]string, len(scripts))
	for i, script := range scripts {
		files[i] = filepath.Join(dir, script.Name)
		if err := os.WriteFile(files[i], []byte(script.SQL), 0o644); err != nil { //nolint:gosec // As above.
			return err
		}
	}
	return a.report(map[string][]string{"files": files}, func(p *page) {
		for _, file := range files {
			p.linef("Wrote %s", file)
		}
	})
}

func (a *app) grantsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "grants ACCESS ROLE",
		Short:   "Print the least grants that a database role needs",
		Long:    "Print the least grants that a database role needs. ACCESS is one or more of writer,\nrelay, consumer, reader and operator, with commas between. An operator needs reader too.",
		Example: "  postern migrate grants writer,relay shop | psql \"$POSTERN_DATABASE_URL\"",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			var sql strings.Builder
			for access := range strings.SplitSeq(args[0], ",") {
				grants, err := migrations.Grants(a.schema, migrations.Access(strings.TrimSpace(access)), args[1])
				if err != nil {
					return usageError{err}
				}
				sql.WriteString(grants)
			}
			return a.printSQL(sql.String())
		},
	}
}

func (a *app) printSQL(sql string) error {
	if a.json {
		return a.report(map[string]string{"sql": sql}, nil)
	}
	_, err := fmt.Fprint(a.stdout, sql)
	return err
}
