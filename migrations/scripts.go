package migrations

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/pg"
)

// IF NOT EXISTS would need the right to create even what is there already. The
// catalog is queried because to_regnamespace reads a cache, which waiting for
// the migration lock does not refresh.
const versionTableSQL = `DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = (parse_ident('@schema@'))[1]) THEN
        CREATE SCHEMA @schema@;
    END IF;
    IF to_regclass('@schema@.schema_version') IS NULL THEN
        CREATE TABLE @schema@.schema_version (
            version    integer PRIMARY KEY,
            applied_at timestamptz NOT NULL DEFAULT now()
        );
    END IF;
END $$;
`

// outsideMark is the first line of a script that builds an index concurrently.
const outsideMark = "-- Run outside a transaction, one statement at a time.\n"

// builtIndex finds the index that such a script builds, and its table.
var builtIndex = regexp.MustCompile(`INDEX CONCURRENTLY (\w+) ON @schema@\.(\w+)`)

// requireSmallSQL begins the same build in a transaction, which holds the table's writers up.
const requireSmallSQL = `@lock %[1]s@
DO $$ BEGIN
    IF pg_relation_size('@schema@.%[1]s') > 1 << 20 THEN
        RAISE 'the pooler gives no second connection, and a long index build would take the only one; migrate over a direct connection';
    END IF;
END $$;
`

// rowColumns stands for @row_columns@ in a function: what a writer gives the outbox,
// but for the payload.
const rowColumns = `route, id, source, topic, event_type, event_version, partition_key, tenant_id, aggregate_type, aggregate_id, ` +
	`aggregate_version, content_type, correlation_id, causation_id, traceparent, tracestate, occurred_at, available_at, headers`

// lastOfFormat1 is the last script whose text is frozen without requireSQL.
const lastOfFormat1 = 8

// requireSQL keeps a tool that goes on after an error, as psql does, from leaving
// a script out of a schema that then looks current.
const requireSQL = `DO $$ BEGIN
    IF (SELECT max(version) FROM @schema@.schema_version) <> %[2]d THEN
        RAISE 'postern: %[1]s needs the schema at version %[2]d, and it is at %%', (SELECT max(version) FROM @schema@.schema_version);
    END IF;
END $$;

`

// recordBuildSQL does the same for an index build, whose failure undoes nothing.
const recordBuildSQL = `
INSERT INTO @schema@.schema_version (version) SELECT %d FROM pg_catalog.pg_index
WHERE indexrelid = to_regclass('@schema@.%s') AND indisvalid AND (SELECT max(version) FROM @schema@.schema_version) = %d;
`

// lockLine names the existing tables that a script changes, as in "@lock a, b@".
// Tables that writers take in either order go in separate scripts.
var lockLine = regexp.MustCompile(`(?m)^@lock (.+)@$`)

// lockWaitMillis is how long a script waits for all its tables, while writers
// queue behind it. It is below deadlock_timeout, so the script yields and they do not.
const lockWaitMillis = 750

// Script is one migration as plain SQL.
type Script struct {
	// Version orders the scripts.
	Version int
	// Name is a file name that sorts by version.
	Name string
	// SQL is to be run once, in one transaction unless OutsideTransaction is set.
	// It records its own version, so that the relay and [Up] know of it. Rather
	// than hold writers up, it fails with SQLSTATE 55P03 when a table stays in use;
	// run it again then.
	SQL string
	// OutsideTransaction marks a script that builds an index concurrently. Send
	// its statements one at a time, in no transaction. If it is interrupted, run
	// all of it again.
	OutsideTransaction bool
}

// step is a script as Up runs it.
type step struct {
	Script
	// statements are those of an index build, which are sent one at a time.
	statements []string
	// smallBuild does their work in a transaction, if the table is small.
	smallBuild string
}

// Scripts returns the migrations for a schema, in order, for use with your own
// migration tool. An empty schema name means "postern".
func Scripts(schema string) ([]Script, error) {
	name, err := pg.ParseSchema(schema)
	if err != nil {
		return nil, fmt.Errorf("postern: migrations: %w", err)
	}
	steps, err := loadSteps(name)
	scripts := make([]Script, len(steps))
	for i, s := range steps {
		scripts[i] = s.Script
	}
	return scripts, err
}

func loadSteps(schema pg.Schema) ([]step, error) {
	var functions []string
	for _, file := range listFiles("functions") {
		functions = append(functions, strings.ReplaceAll(readFile(file), "@row_columns@", rowColumns))
	}
	var steps []step
	previous := 0
	for _, file := range listFiles("sql") {
		body := strings.Replace(readFile(file), "@functions@\n", strings.Join(functions, "\n"), 1)
		body = bodyMark.ReplaceAllStringFunc(body, functionBody)
		if previous == 0 {
			body = versionTableSQL + "\n" + body
		}
		s, err := newStep(schema, previous, path.Base(file), body)
		if err != nil {
			return nil, err
		}
		steps, previous = append(steps, s), s.Version
	}
	return steps, nil
}

// bodyMark stands for the query of a SQL function, as in "@body outbox_passed@".
var bodyMark = regexp.MustCompile(`@body (\w+)@`)

func functionBody(mark string) string {
	return strings.Split(readFile("functions/"+bodyMark.FindStringSubmatch(mark)[1]+".sql"), "$$")[1]
}

func newStep(schema pg.Schema, previous int, file, body string) (step, error) {
	number, _, _ := strings.Cut(file, "_")
	version, err := strconv.Atoi(number)
	s := step{Script: Script{Version: version, Name: file, OutsideTransaction: strings.HasPrefix(body, outsideMark)}}
	body = expandLocks(body)
	if s.OutsideTransaction {
		built := builtIndex.FindStringSubmatch(body)
		body += fmt.Sprintf(recordBuildSQL, version, built[1], previous)
		s.smallBuild = schema.SQL(expandLocks(fmt.Sprintf(requireSmallSQL, built[2])) + strings.ReplaceAll(body, " CONCURRENTLY", ""))
		// The name goes in last, since it may hold a semicolon.
		for statement := range strings.SplitSeq(strings.TrimSuffix(body, ";\n"), ";\n") {
			s.statements = append(s.statements, schema.SQL(statement))
		}
	} else {
		if version > lastOfFormat1 {
			body = fmt.Sprintf(requireSQL, file, previous) + body
		}
		body += fmt.Sprintf("\nINSERT INTO @schema@.schema_version (version) VALUES (%d);\n", version)
	}
	s.SQL = schema.SQL(body)
	return s, err
}

func expandLocks(body string) string { return lockLine.ReplaceAllStringFunc(body, lockTablesSQL) }

// lockTablesSQL first waits out autovacuum, which yields only after a second,
// with a lock that stops no writer. Then it limits the wait for those that do.
func lockTablesSQL(line string) string {
	tables := strings.Split(lockLine.FindStringSubmatch(line)[1], ", ")
	return fmt.Sprintf("SET LOCAL lock_timeout = '3s';\nLOCK TABLE @schema@.%s IN SHARE UPDATE EXCLUSIVE MODE;\nSET LOCAL lock_timeout = '%dms';",
		strings.Join(tables, ", @schema@."), lockWaitMillis/len(tables))
}
