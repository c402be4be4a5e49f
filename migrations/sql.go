package migrations

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/postern/postern/internal/pgschema"
)

//go:embed sql/*.sql grants/*.sql
var files embed.FS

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

// Script is one migration as plain SQL.
type Script struct {
	// Version orders the scripts.
	Version int
	// Name is a file name that sorts by version.
	Name string
	// SQL is to be run once, in one transaction. It records its own version, so
	// that the relay and [Up] know of it.
	SQL string
}

// Scripts returns the migrations for a schema, in order, for use with your own
// migration tool. An empty schema name means "postern".
func Scripts(schema string) ([]Script, error) {
	name, err := pgschema.Parse(schema)
	if err != nil {
		return nil, fmt.Errorf("postern: migrations: %w", err)
	}
	var scripts []Script
	err = eachFile("sql/*.sql", func(file, body string) error {
		version, err := goose.NumericComponent(file)
		if len(scripts) == 0 {
			body = versionTableSQL + "\n" + body
		}
		body += fmt.Sprintf("\nINSERT INTO @schema@.schema_version (version) VALUES (%d);\n", version)
		scripts = append(scripts, Script{Version: int(version), Name: file, SQL: name.SQL(body)})
		return err
	})
	return scripts, err
}

// Access is a kind of work on Postern's tables.
type Access string

// The kinds of access. Give a role one for each kind of work that it does.
const (
	// Writer enqueues events and submits commands.
	Writer Access = "writer"
	// Relay delivers them.
	Relay Access = "relay"
	// Consumer runs an inbox.
	Consumer Access = "consumer"
	// Reader sees everything and changes nothing.
	Reader Access = "reader"
	// Operator repairs. It needs Reader too.
	Operator Access = "operator"
)

// Grants returns the SQL that gives an existing database role the least rights
// that a kind of access needs.
func Grants(schema string, access Access, role string) (string, error) {
	name, err := pgschema.Parse(schema)
	if role == "" {
		err = errors.New("the role is empty")
	}
	if err := errors.Join(err, pgschema.CheckIdentifier("the role", role)); err != nil {
		return "", fmt.Errorf("postern: grants: %w", err)
	}
	access = Access(strings.ToLower(string(access)))
	switch access {
	case Writer, Relay, Consumer, Reader, Operator:
	default:
		return "", fmt.Errorf("postern: grants: unknown access %q; use writer, relay, consumer, reader or operator", access)
	}
	grants := "GRANT USAGE ON SCHEMA @schema@ TO @role@;\nGRANT SELECT ON @schema@.schema_version TO @role@;\n"
	err = eachFile("grants/*."+string(access)+".sql", func(_, body string) error {
		grants += body
		return nil
	})
	// Each part is expanded alone, so that neither name is read as a placeholder.
	parts := strings.Split(grants, "@role@")
	for i, part := range parts {
		parts[i] = name.SQL(part)
	}
	return strings.Join(parts, pgx.Identifier{role}.Sanitize()), err
}

func eachFile(pattern string, visit func(name, body string) error) error {
	names, err := fs.Glob(files, pattern)
	if err != nil {
		return err
	}
	for _, name := range names {
		body, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		if err := visit(path.Base(name), string(body)); err != nil {
			return err
		}
	}
	return nil
}
